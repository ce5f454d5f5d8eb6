#include "os/biased_lock.hpp"

#include <new>
#include <utility>

#include "base/cpu.hpp"
#include "os/backoff.hpp"
#include "os/thread.hpp"

namespace verbena::os {
namespace {

// Enough acquisitions to pay for the membarrier that may revoke the bias.
constexpr std::uint16_t kStreakForBias = 500;

std::atomic<bool> bias_enabled{false};

void fence_all_threads() {
  if (process_barrier()) return;
  // A sandbox has since forbidden membarrier. Sleep instead: no store stays in a core's buffer for 10 ms.
  bias_enabled.store(false);
  sleep_for(std::chrono::milliseconds{10});
}

}  // namespace

void BiasedLock::enable_bias() { bias_enabled.store(enable_process_barrier()); }

struct alignas(kCacheLine) BiasedLock::LaterFavourite {
  Favourite favourite;
  LaterFavourite* next;
};

BiasedLock::~BiasedLock() {
  while (later_favourites_ != nullptr) delete std::exchange(later_favourites_, later_favourites_->next);
}

void BiasedLock::lock_without_bias(std::uintptr_t self) {
  Backoff backoff;
  while (taken_.load(std::memory_order_relaxed) || taken_.exchange(true, std::memory_order_acquire)) backoff.pause();
  if (const Favourite* favourite = bias_.load(std::memory_order_relaxed)) {
    bias_.store(nullptr);
    fence_all_threads();
    while (favourite->is_inside.load(std::memory_order_acquire)) backoff.pause();
  }
  held_ = &taken_;

  streak_ = last_holder_ == self ? streak_ + 1 : 0;
  last_holder_ = self;
  if (streak_ >= kStreakForBias && bias_enabled.load()) {
    streak_ = 0;
    bias_.store(favourite_for(self), std::memory_order_release);
  }
}

BiasedLock::Favourite* BiasedLock::favourite_for(std::uintptr_t thread) {
  if (first_favourite_.thread == 0) first_favourite_.thread = thread;
  if (first_favourite_.thread == thread) return &first_favourite_;
  for (LaterFavourite* later = later_favourites_; later != nullptr; later = later->next) {
    if (later->favourite.thread == thread) return &later->favourite;
  }
  auto* added = new (std::nothrow) LaterFavourite{{.thread = thread}, later_favourites_};
  if (added == nullptr) return nullptr;
  later_favourites_ = added;
  return &added->favourite;
}

}  // namespace verbena::os
