#include "stream/wait.hpp"

#include <pthread.h>

#include "base/saved_errno.hpp"
#include "os/backoff.hpp"
#include "stream/engine.hpp"
#include "stream/host.hpp"

namespace verbena::stream {
namespace {

using std::chrono::microseconds;

// A gap this long between two looks at the clock means that the peer needed this very core to answer.
constexpr os::Duration kSignOfLosingCore = microseconds{15};
constexpr os::Duration kBetweenLooksAtKernel = microseconds{4};
constexpr unsigned kPollsBetweenLooksAtClock = 16;
// Later polls are fewer. A device may give the core away after many, and on a busy host that costs more than sleeping.
constexpr unsigned kQuickPolls = 256;
constexpr int kPausesOfASlowPoll = 6;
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
  waiter = new (std::nothrow) Waiter;
  if (has_key) pthread_setspecific(key, waiter);
  return waiter;
}

void Waiter::renew_in_child() {
  if (Waiter* waiter = this_thread().waiter) *waiter = {};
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
  const SavedErrno saved_errno;
  waiter->bell.ring();  // The thread may be just about to sleep.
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
  }
  const os::Instant now = os::Clock::now();
  if (began_ == os::Instant{}) began_ = now;
  std::array<pollfd, kSpareEntries> spare;
  if (others.empty()) others = spare;
  waiter_->subject = subject;
  waiter_->is_woken = false;
  Engine::current()->enlist(*waiter_);
  std::optional<Outcome> outcome =
      has_spun_in_vain_ ? std::nullopt : spin(others.first(others.size() - kSpareEntries), now);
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

std::optional<Wait::Outcome> Wait::spin(std::span<pollfd> others, os::Instant now) {
  Waiter& waiter = *waiter_;
  const os::Instant end = began_ + waiter.spinning.next_length();
  os::Instant next_look = now + kBetweenLooksAtKernel;
  bool has_lost_core = false;
  std::optional<Outcome> outcome;
  for (unsigned polls = 1; !outcome && now < end; ++polls) {
    Engine::current()->poll();
    if (waiter.is_woken ? polls > kPollsBetweenLooksAtClock : polls % kPollsBetweenLooksAtClock == 0) {
      const os::Instant before = std::exchange(now, os::Clock::now());
      has_lost_core = now - before > kSignOfLosingCore;
    }
    if (!waiter.is_woken && polls % kPollsBetweenLooksAtClock == 0) {
      Engine::current()->gather_if_due(now);
      if (now >= next_look && !others.empty()) {
        waiter.is_woken = poll_kernel(others) != 0 || waiter.is_woken;
        next_look = os::Clock::now() + kBetweenLooksAtKernel;
      }
    }
    guard_.give_way();
    for (int i = 0; i < kPausesOfASlowPoll && polls > kQuickPolls && !waiter.is_woken; ++i) os::relax_cpu();
    outcome = outcome_at(now);
  }
  has_spun_in_vain_ = !outcome;
  waiter.spinning.learn(outcome == Outcome::look_again && !has_lost_core);
  return outcome;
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
    engine.note_awake(waiter);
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
