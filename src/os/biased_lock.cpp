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

struct alignas(kCacheLine) BiasedLock::LaterOwner {
  BiasOwner owner;
  LaterOwner* next;
};

BiasedLock::~BiasedLock() {
  while (later_owners_ != nullptr) delete std::exchange(later_owners_, later_owners_->next);
}

void BiasedLock::lock_without_bias(std::uintptr_t self) {
  Backoff backoff;
  while (taken_.load(std::memory_order_relaxed) || taken_.exchange(true, std::memory_order_acquire)) backoff.pause();
  if (const BiasOwner* owner = bias_.load(std::memory_order_relaxed)) {
    bias_.store(nullptr);
    fence_all_threads();
    while (owner->is_inside.load(std::memory_order_acquire)) backoff.pause();
  }
  held_ = &taken_;

  streak_ = last_holder_ == self ? streak_ + 1 : 0;
  last_holder_ = self;
  if (streak_ >= kStreakForBias && bias_enabled.load()) {
    streak_ = 0;
    bias_.store(owner_for(self), std::memory_order_release);
  }
}

BiasedLock::BiasOwner* BiasedLock::owner_for(std::uintptr_t thread) {
  if (first_owner_.thread == 0) first_owner_.thread = thread;
  if (first_owner_.thread == thread) return &first_owner_;
  for (LaterOwner* later = later_owners_; later != nullptr; later = later->next) {
    if (later->owner.thread == thread) return &later->owner;
  }
  auto* added = new (std::nothrow) LaterOwner{{.thread = thread}, later_owners_};
  if (added == nullptr) return nullptr;
  later_owners_ = added;
  return &added->owner;
}

}  // namespace verbena::os
