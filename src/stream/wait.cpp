#include "stream/wait.hpp"

#include <pthread.h>

#include "os/backoff.hpp"
#include "stream/engine.hpp"
#include "stream/host.hpp"

namespace verbena::stream {
namespace {

using std::chrono::microseconds;

// The longest spin outlasts the waking of a peer that sleeps, or two sleepers would never get back to spinning.
constexpr os::Duration kLongestSpin = microseconds{150};
constexpr os::Duration kShortestSpin = microseconds{2};
constexpr unsigned kMostWaitsBetweenTrials = 128;
constexpr os::Duration kBetweenLooksAtKernel = microseconds{4};
constexpr unsigned kPollsBetweenLooksAtClock = 16;
constexpr os::Duration kSleepWithoutBell = microseconds{1000};

void free_waiter(void* waiter) {
  const Guard guard;
  this_thread().waiter = nullptr;
  delete static_cast<Waiter*>(waiter);
}

bool restarts_calls(int signal) {
  struct sigaction action {};
  return sigaction(signal, nullptr, &action) != 0 || (action.sa_flags & SA_RESTART) != 0;
}

bool has_handler(int signal) {
  struct sigaction action {};
  return sigaction(signal, nullptr, &action) == 0 && action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
}

}  // namespace

timespec to_timespec(os::Duration duration) {
  const auto nanoseconds = std::max<std::int64_t>(std::chrono::nanoseconds{duration}.count(), 0);
  return {nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
}

int poll_kernel(std::span<pollfd> fds) {
  timespec at_once{};
  return static_cast<int>(TEMP_FAILURE_RETRY(syscall(SYS_ppoll, fds.data(), fds.size(), &at_once, nullptr, 0)));
}

Waiter* Waiter::of_this_thread() {
  Waiter*& waiter = this_thread().waiter;
  if (waiter != nullptr) [[likely]]
    return waiter;
  static pthread_key_t key;
  static const bool has_key = pthread_key_create(&key, free_waiter) == 0;
  waiter = new (std::nothrow) Waiter{.spin = kLongestSpin};
  if (has_key) pthread_setspecific(key, waiter);
  return waiter;
}

void Waiter::renew_in_child() {
  if (Waiter* waiter = this_thread().waiter) *waiter = {.spin = kLongestSpin};
}

void Waiter::around_handler(int signal, FunctionRef<void()> handler) {
  ThreadState& thread = this_thread();
  Waiter* const waiter = thread.depth == 0 ? thread.waiter : nullptr;
  const bool was_waiting = waiter != nullptr && waiter->is_enlisted;
  if (was_waiting) {
    const Guard guard;
    Engine::current()->delist(*waiter);
  }
  handler();
  thread.handled_signals |= signal_bit(signal);
  if (!was_waiting || waiter->bell.fd() < 0) return;
  const int error = errno;
  waiter->bell.ring();  // The thread may be just about to sleep.
  errno = error;
}

void Waiter::wake() {
  if (!std::exchange(is_woken, true) && is_sleeping && this != this_thread().waiter && bell.fd() >= 0) bell.ring();
}

// Only a cancelled thread comes here asleep.
Wait::~Wait() {
  if (!is_asleep_) return;
  guard_.lock();
  if (Engine::current() != nullptr) Engine::current()->delist(*waiter_);
}

Wait::Outcome Wait::pause(const void* subject, std::span<pollfd> others) {
  if (timeout_ && *timeout_ <= os::Duration::zero()) return Outcome::timed_out;
  if (waiter_ == nullptr) {
    waiter_ = Waiter::of_this_thread();
    if (waiter_ == nullptr) return Outcome::interrupted;
    this_thread().handled_signals.store(0, std::memory_order_relaxed);
    began_ = os::Clock::now();
  }
  std::array<pollfd, kSpareEntries> spare;
  if (others.empty()) others = spare;
  waiter_->subject = subject;
  waiter_->is_woken = false;
  Engine::current()->enlist(*waiter_);
  std::optional<Outcome> outcome = has_spun_in_vain_ ? std::nullopt : spin(others.first(others.size() - kSpareEntries));
  if (!outcome) outcome = sleep(others);
  if (Engine::current() != nullptr) Engine::current()->delist(*waiter_);  // A signal's handler may have forked.
  return *outcome;
}

std::optional<Wait::Outcome> Wait::outcome_at(os::Instant now) const {
  if (this_thread().handled_signals.load(std::memory_order_relaxed) != 0) return Outcome::interrupted;
  if (timeout_ && now - began_ >= *timeout_) return Outcome::timed_out;
  if (waiter_->is_woken) return Outcome::look_again;
  return std::nullopt;
}

// A spin that fails halves the next, for the peer may be idle or waiting for this very core. Now and then, and more
// rarely each time that it fails, a thread tries the longest again.
std::optional<Wait::Outcome> Wait::spin(std::span<pollfd> others) {
  Waiter& waiter = *waiter_;
  const bool is_trial = waiter.spin == kShortestSpin && waiter.waits_until_trial-- == 0;
  const os::Instant end = began_ + (is_trial ? kLongestSpin : waiter.spin);
  os::Instant now = began_, next_look = began_ + kBetweenLooksAtKernel;
  for (unsigned polls = 1; now < end; ++polls) {
    Engine::current()->poll();
    if (!waiter.is_woken && polls % kPollsBetweenLooksAtClock == 0) {
      now = os::Clock::now();
      Engine::current()->gather_if_due(now);
      if (now >= next_look && !others.empty()) {
        waiter.is_woken = poll_kernel(others) != 0 || waiter.is_woken;
        next_look = os::Clock::now() + kBetweenLooksAtKernel;
      }
    }
    guard_.give_way();
    if (const auto outcome = outcome_at(now)) {
      if (outcome != Outcome::look_again) return outcome;
      waiter.spin = kLongestSpin;
      waiter.waits_until_trial = waiter.waits_between_trials = 1;
      return outcome;
    }
  }
  has_spun_in_vain_ = true;
  waiter.spin = std::max(waiter.spin / 2, kShortestSpin);
  if (is_trial) {
    waiter.waits_until_trial = waiter.waits_between_trials =
        std::min(2 * waiter.waits_between_trials, kMostWaitsBetweenTrials);
  }
  return std::nullopt;
}

Wait::Outcome Wait::sleep(std::span<pollfd> others) {
  Waiter& waiter = *waiter_;
  const bool has_bell = waiter.bell.fd() >= 0 || waiter.bell.open();
  const std::span<pollfd> own = others.last(kSpareEntries);
  for (;;) {
    Engine& engine = *Engine::current();
    const bool watches = engine.prepare_to_sleep(waiter);
    const os::Instant now = os::Clock::now();
    if (const auto outcome = outcome_at(now)) return *outcome;
    Timeout left = timeout_ ? Timeout{*timeout_ - (now - began_)} : Timeout{};
    if (!has_bell) left = std::min(left.value_or(kSleepWithoutBell), kSleepWithoutBell);
    const timespec time = to_timespec(left.value_or(os::Duration{}));
    own[0] = {.fd = waiter.bell.fd(), .events = POLLIN};
    own[1] = {.fd = watches ? engine.fd() : -1, .events = POLLIN};

    is_asleep_ = true;
    guard_.unlock();
    const int ready = host::ppoll(others.data(), others.size(), left ? &time : nullptr, mask_);
    const bool is_interrupted = ready < 0 && errno == EINTR;
    guard_.lock();
    is_asleep_ = false;

    if (is_interrupted || Engine::current() != &engine) return Outcome::interrupted;
    if (own[0].revents != 0) waiter.bell.silence();
    if (own[1].revents != 0) engine.gather();
    if (ready < 0 || ready > (own[0].revents != 0) + (own[1].revents != 0)) waiter.is_woken = true;
    if (waiter.is_woken) return *outcome_at(now);
  }
}

// Where handlers are not seen, as under rsockets, any of them may be the one that ran.
bool Wait::is_restartable() {
  const std::uint64_t handled = this_thread().handled_signals.exchange(0);
  if (timeout_ || waiter_ == nullptr) return false;
  for (int signal = 1; signal < NSIG; ++signal) {
    const bool may_have_run = handled != 0 ? (handled & signal_bit(signal)) != 0 : has_handler(signal);
    if (may_have_run && !restarts_calls(signal)) return false;
  }
  return true;
}

}  // namespace verbena::stream
