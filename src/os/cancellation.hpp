// Keeps a thread from being cancelled in the middle of Verbena's work.
#pragma once

namespace verbena::os {

// Ends the thread here if it has been cancelled.
void cancellation_point();

class NoCancellation {
 public:
  NoCancellation();
  ~NoCancellation();
  NoCancellation(const NoCancellation&) = delete;
  NoCancellation& operator=(const NoCancellation&) = delete;

 private:
  int before_ = 0;
};

}  // namespace verbena::os
