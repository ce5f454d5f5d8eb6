#include "device/quiet_senders.hpp"

namespace verbena::device {
namespace {

constexpr auto kBetweenQuietChecks = std::chrono::milliseconds{1};
constexpr auto kDenseGap = std::chrono::microseconds{100};
constexpr std::uint32_t kLeastDenseRequests = 16;

}  // namespace

Status QuietSenders::start(os::EventLoop& loop, std::function<void(std::uint32_t)> wake) {
  wake_ = std::move(wake);
  VERBENA_TRY_SET(timer_, os::Timer::create(loop, [this] { on_tick(); }));
  return {};
}

// While the timer runs it is paid for, and threads share no count.
bool QuietSenders::are_requests_dense() {
  constexpr auto relaxed = std::memory_order_relaxed;
  if (is_ticking_.load(relaxed)) return true;
  const os::Instant now = os::Clock::now();
  const std::uint32_t count = now - last_request_.load(relaxed) < kDenseGap ? dense_requests_.load(relaxed) + 1 : 0;
  last_request_.store(now, relaxed);
  dense_requests_.store(count, relaxed);
  return count >= kLeastDenseRequests;
}

void QuietSenders::note_post(std::uint32_t qp) {
  if (!since_last_tick_.contains(qp)) since_last_tick_.insert(qp);
  if (!is_ticking_.load() && !is_ticking_.exchange(true)) timer_->set(os::Clock::now() + kBetweenQuietChecks);
}

// A busy QP is left alone, since taking its lock would cost its thread the bias.
void QuietSenders::on_tick() {
  before_last_tick_.take_each([this](std::uint32_t qp) {
    if (!since_last_tick_.contains(qp)) wake_(qp);
  });
  since_last_tick_.take_each([this](std::uint32_t qp) { before_last_tick_.insert(qp); });
  if (before_last_tick_.empty()) {
    is_ticking_.store(false);
    if (since_last_tick_.empty() || is_ticking_.exchange(true)) return;
  }
  timer_->set(os::Clock::now() + kBetweenQuietChecks);
}

}  // namespace verbena::device
