#pragma once

#include <atomic>
#include <cstdint>

namespace verbena::os {

// Identifies the calling thread among those that are alive, without a call.
inline std::uintptr_t this_thread_token() { return reinterpret_cast<std::uintptr_t>(__builtin_thread_pointer()); }

// A lock that costs one thread no atomic instruction once it has been using it alone. That matters beyond the
// instruction's own time: it would wait for every earlier store, and those go to cache lines that a peer is spinning
// on. Any other thread takes the bias away with a membarrier system call, after which this is an ordinary spin lock
// until the favourite has had it to itself again.
class BiasedLock {
 public:
  // Until this has been called, and where the kernel refuses, no lock is biased. Quick while there is only one thread.
  static void enable_bias();

  void lock() {
    const std::uintptr_t self = this_thread_token();
    if (bias_.load(std::memory_order_relaxed) == self) [[likely]] {
      favourite_inside_.store(true, std::memory_order_relaxed);
      std::atomic_signal_fence(std::memory_order_seq_cst);  // The other half is the intruder's membarrier.
      if (bias_.load(std::memory_order_acquire) == self) [[likely]] {
        held_ = &favourite_inside_;
        return;
      }
      favourite_inside_.store(false, std::memory_order_release);
    }
    lock_without_bias(self);
  }

  void unlock() { held_->store(false, std::memory_order_release); }

 private:
  [[gnu::noinline]] void lock_without_bias(std::uintptr_t self);

  std::atomic<std::uintptr_t> bias_{0};  // The favourite while the lock is biased, else 0.
  std::atomic<bool> favourite_inside_{false};
  std::atomic<bool> taken_{false};
  std::uint16_t streak_ = 0;
  std::atomic<bool>* held_ = nullptr;
  // Never changes once set: an earlier favourite, preempted in lock(), could still write favourite_inside_.
  std::uintptr_t favourite_ = 0;
  std::uintptr_t last_holder_ = 0;
};

}  // namespace verbena::os
