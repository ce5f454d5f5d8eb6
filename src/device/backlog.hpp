// The QPs whose send requests are waiting. Polls retry them at once; a timer serves a program that has stopped calling,
// and runs only while something waits or lately did.
#pragma once

#include <memory>
#include <optional>
#include <set>
#include <unordered_map>

#include "base/atomic_set.hpp"
#include "os/event_loop.hpp"
#include "shm/records.hpp"

namespace verbena::device {

// When more than a few wait, those that have waited long are parked: each is retried at a time of its own, ever more
// seldom, so that together they cost a fixed share of a core. Their peers wake them sooner (Link::ask_to_be_woken).
class Backlog {
 public:
  struct LongWait {
    os::Instant since;
    os::Instant deadline;  // When the request's retries run out.
  };
  // Retries a QP, and returns a LongWait to have it parked. Otherwise a QP that still waits has added itself again.
  using Retry = std::function<std::optional<LongWait>(std::uint32_t qp, bool may_park)>;

  // `on_tick` is called on the loop, and calls retry() and schedule_next_tick().
  Status start(os::EventLoop& loop, std::function<void()> on_tick, Retry retry);

  bool has_work() const {
    const os::Instant due = next_due_.load(std::memory_order_relaxed);
    return has_members_.load(std::memory_order_relaxed) || (due != os::Instant::max() && due <= os::Clock::now());
  }
  [[gnu::noinline]] void add(std::uint32_t qp, bool newly_waiting);

  // The next three need the QueueRegistry's lock, so that no poll is in the middle of retrying.
  void retry(std::size_t most_parked);
  void unpark_all();
  void schedule_next_tick();

 private:
  void retry_members();
  void retry_parked(std::size_t most);
  void park(std::uint32_t qp, const LongWait& wait);
  void unpark(std::uint32_t qp);
  void tick_soon();

  std::atomic<bool> has_members_{false};
  std::atomic<bool> has_newcomer_{false};
  std::atomic<bool> ticks_quickly_{false};
  std::atomic<os::Instant> next_due_{os::Instant::max()};  // The earliest retry of a parked QP.
  unsigned ticks_since_newcomer_ = 0;
  os::Instant slow_tick_ = os::Instant::max();
  std::unique_ptr<os::Timer> timer_;
  Retry retry_;
  std::set<std::pair<os::Instant, std::uint32_t>> schedule_;
  std::unordered_map<std::uint32_t, os::Instant> parked_;
  AtomicSet<shm::kMaxQp / 64> words_in_use_{};  // Of `qps_`, so that a poll need not read them all.
  AtomicSet<shm::kMaxQp> qps_{};
};

}  // namespace verbena::device
