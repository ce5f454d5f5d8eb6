#pragma once

#include <atomic>
#include <mutex>

#include "nd/platform.hpp"
#include "os/checkers.hpp"

namespace verbena::nd {

// Costs next to nothing while one thread has it to itself, and is fair when another comes. A thread that spins on
// GetResults holds its lock nearly all the time, even while it yields, and would keep the other out for good.
class QueueLock {
 public:
  void lock() {
    if (last_owner_.load(std::memory_order_relaxed) != platform::this_thread()) [[unlikely]]
      return lock_through_turnstile();
    lock_.lock();
    note_acquire();
  }
  void unlock() {
    note_release();
    lock_.unlock();
  }

 private:
  [[gnu::noinline]] void lock_through_turnstile() {
    const std::scoped_lock next{turnstile_};
    last_owner_.store(0, std::memory_order_relaxed);
    lock_.lock();
    note_acquire();
    last_owner_.store(platform::this_thread(), std::memory_order_relaxed);
  }

  std::atomic<std::uintptr_t> last_owner_{0};  // The thread that may pass the gate by.
  platform::FastLock lock_;
  std::mutex turnstile_;
};

}  // namespace verbena::nd
