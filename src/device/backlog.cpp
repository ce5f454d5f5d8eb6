#include "device/backlog.hpp"

#include <utility>

namespace verbena::device {
namespace {

using namespace std::chrono_literals;

// Quick ticks continue for a while, so that a stream that waits briefly and often does not set the timer each time.
constexpr auto kQuickTick = 1ms;
constexpr unsigned kQuickTicks = 20;
constexpr auto kSlowTick = 10ms;

constexpr std::size_t kFewWaiting = 8;
constexpr auto kBetweenParkedRetries = 200us;  // The pace that all parked QPs together slow down to.

}  // namespace

Status Backlog::start(os::EventLoop& loop, std::function<void()> on_tick, Retry retry) {
  retry_ = std::move(retry);
  VERBENA_TRY_SET(timer_, os::Timer::create(loop, std::move(on_tick)));
  return {};
}

void Backlog::add(std::uint32_t qp, bool newly_waiting) {
  qps_.insert(qp);
  words_in_use_.insert(qp / 64);
  has_members_.store(true);
  if (!newly_waiting) return;
  has_newcomer_.store(true);
  if (!ticks_quickly_.load()) tick_soon();
}

void Backlog::retry(std::size_t most_parked) {
  if (has_members_.exchange(false)) retry_members();
  if (parked_.empty() && next_due_.load(std::memory_order_relaxed) == os::Instant::max()) return;
  retry_parked(most_parked);
  const os::Instant due = schedule_.empty() ? os::Instant::max() : schedule_.begin()->first;
  next_due_.store(due, std::memory_order_relaxed);
  if (due < slow_tick_ - kSlowTick && !ticks_quickly_.load()) tick_soon();
}

void Backlog::retry_members() {
  std::size_t retried = 0;
  const auto retry = [&](std::uint32_t qp) {
    if (const auto wait = retry_(qp, ++retried > kFewWaiting || !parked_.empty())) park(qp, *wait);
  };
  words_in_use_.take_each([&](std::uint32_t word) { qps_.take_each_of_word(word, retry); });
}

// QPs often wait for the same thing, so as long as retries succeed, the next QP is retried ahead of its time.
void Backlog::retry_parked(std::size_t most) {
  const os::Instant now = os::Clock::now();
  for (bool has_ended = false; most != 0 && !schedule_.empty(); --most) {
    const auto [due, qp] = *schedule_.begin();
    if (due > now && !has_ended) return;
    const auto wait = retry_(qp, true);
    has_ended = !wait;
    wait ? park(qp, *wait) : unpark(qp);
  }
}

void Backlog::park(std::uint32_t qp, const LongWait& wait) {
  const os::Instant now = os::Clock::now();
  const os::Duration longest = std::max<os::Duration>(kSlowTick, std::ssize(parked_) * kBetweenParkedRetries);
  const os::Duration pause = std::min({(now - wait.since) / 2, longest, wait.deadline - now});
  const os::Instant due = now + std::max<os::Duration>(pause, 1us);
  try {
    schedule_.erase({std::exchange(parked_[qp], due), qp});
    schedule_.emplace(due, qp);
  } catch (const std::bad_alloc&) {
    parked_.erase(qp);
    add(qp, true);
  }
}

void Backlog::unpark(std::uint32_t qp) { schedule_.erase({parked_.extract(qp).mapped(), qp}); }

void Backlog::unpark_all() {
  for (const auto& [due, qp] : schedule_) add(qp, true);
  schedule_.clear();
  parked_.clear();
  next_due_.store(os::Instant::max(), std::memory_order_relaxed);
}

void Backlog::tick_soon() {
  ticks_quickly_.store(true);
  timer_->set(os::Clock::now() + kQuickTick);
}

void Backlog::schedule_next_tick() {
  ticks_since_newcomer_ = has_newcomer_.exchange(false) ? 0 : std::min(ticks_since_newcomer_ + 1, kQuickTicks);
  if (ticks_since_newcomer_ < kQuickTicks) return tick_soon();
  const os::Instant soonest = os::Clock::now() + kSlowTick;
  slow_tick_ = has_members_.load() ? soonest : std::max(soonest, next_due_.load());
  if (slow_tick_ != os::Instant::max()) timer_->set(slow_tick_);
  ticks_quickly_.store(false);
  if (has_newcomer_.load()) tick_soon();
}

}  // namespace verbena::device
