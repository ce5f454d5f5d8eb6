#include "os/biased_lock.hpp"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/backoff.hpp"

namespace verbena::os {
namespace {

// Long enough to pay for the membarrier that may end it.
constexpr std::uint16_t kStreakForBias = 500;

std::atomic<bool> bias_enabled{false};

void fence_all_threads() {
  if (syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) == 0) return;
  // A sandbox has since forbidden the call. No store stays in a core's buffer for this long.
  bias_enabled.store(false);
  sleep_for(std::chrono::milliseconds{10});
}

}  // namespace

void BiasedLock::enable_bias() {
  bias_enabled.store(syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0);
}

void BiasedLock::lock_without_bias(std::uintptr_t self) {
  Backoff backoff;
  while (taken_.load(std::memory_order_relaxed) || taken_.exchange(true, std::memory_order_acquire)) backoff.pause();
  if (bias_.load(std::memory_order_relaxed) != 0) {
    bias_.store(0);
    fence_all_threads();
    while (favourite_inside_.load(std::memory_order_acquire)) backoff.pause();
  }
  held_ = &taken_;

  streak_ = last_holder_ == self ? streak_ + 1 : 0;
  last_holder_ = self;
  if (streak_ >= kStreakForBias && (favourite_ == 0 || favourite_ == self) && bias_enabled.load()) {
    streak_ = 0;
    favourite_ = self;
    bias_.store(self, std::memory_order_release);
  }
}

}  // namespace verbena::os
