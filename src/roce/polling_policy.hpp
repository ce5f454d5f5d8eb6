// Decides whether the service thread has to wait on the sockets. While it does, each datagram wakes it, which costs
// more than the datagram. While it does not, a program that stops polling (such as the target of a WRITE, spinning on
// its memory) is served only at the next tick.
#pragma once

#include <algorithm>
#include <cstdint>

namespace verbena::roce {

// The sockets are left to polls only after those have taken a streak of batches. Each tick that then finds a neglected
// batch doubles the streak that is needed.
class PollingPolicy {
 public:
  bool may_leave_to_polls() const { return streak_ >= needed_; }

  // A poll has taken a batch, or was about to.
  void on_batch_for_poll() {
    if (++streak_ % kHalvingInterval == 0) needed_ = std::max(needed_ / 2, kLeastNeeded);
  }
  void on_need_for_service() { streak_ = 0; }
  void on_neglected_batch() { needed_ = std::min(needed_ * 2, kMostNeeded); }

 private:
  static constexpr std::uint64_t kLeastNeeded = 16, kMostNeeded = 4096, kHalvingInterval = 8192;

  std::uint64_t streak_ = 0;
  std::uint64_t needed_ = kLeastNeeded;
};

}  // namespace verbena::roce
