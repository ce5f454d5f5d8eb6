#pragma once

#include <memory>

#include "base/atomic_set.hpp"
#include "device/limits.hpp"
#include "os/event_loop.hpp"

namespace verbena::device {

// The QPs whose work is waiting. Polls retry them at once; the timer serves a program that has stopped calling, and
// runs only while something waits or lately did.
class Backlog {
 public:
  // `retry` is called on the loop, and calls take_each.
  Status start(os::EventLoop& loop, std::function<void()> retry);

  bool is_empty() const { return !has_members_.load(std::memory_order_relaxed); }
  [[gnu::noinline]] void add(std::uint32_t qp, bool newly_waiting);
  void take_each(auto&& resume) {
    if (has_members_.exchange(false)) qps_.take_each(resume);
  }

  // With the registries locked, so that no poll has the members out.
  void schedule_next_tick();
  void abandon() { timer_->abandon(); }

 private:
  void tick_soon();

  std::atomic<bool> has_members_{false};
  std::atomic<bool> has_newcomer_{false};
  std::atomic<bool> ticks_quickly_{false};
  unsigned ticks_since_newcomer_ = 0;
  std::unique_ptr<os::Timer> timer_;
  AtomicSet<kMaxQp> qps_{};
};

}  // namespace verbena::device
