// The lock of the extended interfaces (ibv_wr_start, ibv_start_poll), which the program takes in one call and releases
// in another. It knows its holder, so that a call out of order can be refused.
#pragma once

#include <atomic>

#include "os/biased_lock.hpp"

namespace verbena::device {

class BatchLock {
 public:
  void lock() {
    lock_.lock();
    holder_.store(os::this_thread_token(), std::memory_order_relaxed);
  }
  void unlock() {
    holder_.store(0, std::memory_order_relaxed);
    lock_.unlock();
  }
  // By any thread: a program may end a batch in another thread than the one that began it.
  bool is_held() const { return holder_.load(std::memory_order_relaxed) != 0; }
  bool is_mine() const { return holder_.load(std::memory_order_relaxed) == os::this_thread_token(); }

 private:
  os::BiasedLock lock_;  // Unranked: the program decides in which order it takes these, and in which thread it ends.
  std::atomic<std::uintptr_t> holder_{0};
};

}  // namespace verbena::device
