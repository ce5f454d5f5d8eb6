#include "device/backlog.hpp"

namespace verbena::device {
namespace {

using namespace std::chrono_literals;

// Quick ticks go on for a while, so that a stream that waits briefly and often does not set the timer each time.
constexpr auto kQuickTick = 1ms;
constexpr unsigned kQuickTicks = 20;
constexpr auto kSlowTick = 10ms;

}  // namespace

Status Backlog::start(os::EventLoop& loop, std::function<void()> retry) {
  VERBENA_TRY_LET(timer, os::Timer::create(loop, std::move(retry)));
  timer_ = std::move(timer);
  return {};
}

void Backlog::add(std::uint32_t qp, bool newly_waiting) {
  qps_.insert(qp);
  has_members_.store(true);
  if (!newly_waiting) return;
  has_newcomer_.store(true);
  if (!ticks_quickly_.load()) tick_soon();
}

void Backlog::tick_soon() {
  ticks_quickly_.store(true);
  timer_->set(os::Clock::now() + kQuickTick);
}

void Backlog::schedule_next_tick() {
  ticks_since_newcomer_ = has_newcomer_.exchange(false) ? 0 : std::min(ticks_since_newcomer_ + 1, kQuickTicks);
  if (ticks_since_newcomer_ < kQuickTicks) return tick_soon();
  if (has_members_.load()) timer_->set(os::Clock::now() + kSlowTick);
  ticks_quickly_.store(false);
  if (has_newcomer_.load()) tick_soon();
}

}  // namespace verbena::device
