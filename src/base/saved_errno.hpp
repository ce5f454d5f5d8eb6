// Puts errno back as it was, for work that the program must not notice.
#pragma once

#include <cerrno>

namespace verbena {

class SavedErrno {
 public:
  SavedErrno() = default;
  ~SavedErrno() { errno = saved_; }
  SavedErrno(const SavedErrno&) = delete;
  SavedErrno& operator=(const SavedErrno&) = delete;

 private:
  int saved_ = errno;
};

}  // namespace verbena
