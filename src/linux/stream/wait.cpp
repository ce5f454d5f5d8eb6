#include "linux/stream/wait.hpp"

#include <pthread.h>

#include <climits>

#include "base/saved_errno.hpp"
#include "linux/stream/descriptors.hpp"
#include "linux/stream/embedder.hpp"
#include "linux/stream/engine.hpp"
#include "os/backoff.hpp"

// It came with glibc 2.30.
// NOLINTNEXTLINE(readability-redundant-declaration,readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::weak]] int sem_clockwait(sem_t* semaphore, clockid_t clock, const timespec* until);

namespace verbena::stream {
namespace {

using std::chrono::microseconds;

// A gap this long between two readings of the clock means that the thread was preempted, perhaps by its peer.
constexpr os::Duration kPreemptionGap = microseconds{15};
constexpr os::Duration kKernelPollInterval = microseconds{4};
constexpr unsigned kPollsPerClockRead = 16;
// Later polls are slower. A device may yield after many empty ones, and on a busy host that costs more than sleeping.
constexpr unsigned kQuickPolls = 256;
constexpr int kPausesOfASlowPoll = 6;
constexpr os::Duration kSleepWithoutWakeup = microseconds{1000};
// A peer on a core of its own answers sooner than this.
constexpr os::Duration kBeforeYielding = microseconds{10};
constexpr os::Duration kYieldWithoutSwitch = std::chrono::nanoseconds{1200};
constexpr os::Duration kCostOfASwitch = microseconds{2};

constinit YieldPolicy yielding;

void free_waiter(void* waiter) {
  const GlobalLock lock;
  GlobalLock::await_posts();
  this_thread().waiter = nullptr;
  delete static_cast<Waiter*>(waiter);
}

}  // namespace

timespec to_timespec(os::Duration duration) {
  const auto nanoseconds = std::max<std::int64_t>(std::chrono::nanoseconds{duration}.count(), 0);
  return {nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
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

void Waiter::after_fork_in_child() {
  Waiter* waiter = this_thread().waiter;
  if (waiter == nullptr) return;
  waiter->~Waiter();
  new (waiter) Waiter;
}

void Waiter::around_handler(int signal, FunctionRef<void()> handler) {
  ThreadState& thread = this_thread();
  Waiter* const waiter = thread.depth == 0 ? thread.waiter : nullptr;
  const bool was_waiting = waiter != nullptr && waiter->is_registered;
  const std::span<pollfd> entries = was_waiting ? waiter->own_entries : std::span<pollfd>{};
  if (was_waiting) {
    const GlobalLock lock;
    Engine::current()->remove_waiter(*waiter);
  }
  if (waiter != nullptr) close_held_fd();
  handler();
  thread.handled_signals |= signal_bit(signal);
  if (!was_waiting) return;
  // The thread may be just about to sleep. poll() returns at once for a descriptor that is not open.
  const SavedErrno saved_errno;
  for (pollfd& entry : entries) entry.fd = INT_MAX;
  sem_post(&waiter->semaphore);
}

void Waiter::wake() {
  if (std::exchange(is_woken, true) || !is_sleeping || this == this_thread().waiter) return;
  if (own_entries.empty()) return GlobalLock::post_on_unlock(semaphore);
  if (wakeup.fd() >= 0) wakeup.set();
}

// Only a thread that is cancelled in its sleep gets here without the lock.
Wait::~Wait() {
  if (!is_asleep_) return;
  lock_.lock();
  if (waiter_->is_registered) Engine::current()->remove_waiter(*waiter_);
}

Wait::Outcome Wait::pause(const void* subject, std::span<pollfd> others, int descriptor) {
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
  waiter_->descriptor = descriptor;
  waiter_->is_woken = false;
  Engine::current()->add_waiter(*waiter_);
  std::optional<Outcome> outcome =
      has_spun_without_result_ ? std::nullopt : spin(others.first(others.size() - kSpareEntries), now);
  if (!outcome) outcome = sleep(others);
  if (waiter_->is_registered) Engine::current()->remove_waiter(*waiter_);
  return *outcome;
}

Timeout Wait::time_left() const {
  if (!timeout_ || began_ == os::Instant{}) return timeout_;
  return std::max(*timeout_ - (os::Clock::now() - began_), os::Duration{});
}

std::optional<Wait::Outcome> Wait::outcome_at(os::Instant now) const {
  if (!waiter_->is_registered || this_thread().handled_signals.load(std::memory_order_relaxed) != 0) {
    return Outcome::interrupted;
  }
  if (timeout_ && now - began_ >= *timeout_) return Outcome::timed_out;
  if (waiter_->is_woken) return Outcome::retry;
  return std::nullopt;
}

// Returns how long it took.
os::Duration Wait::yield(os::Instant now) {
  lock_.unlock();
  os::yield_cpu();
  lock_.lock();
  const os::Duration taken = os::Clock::now() - now;
  yielding.learn(now, taken);
  return taken;
}

std::optional<Wait::Outcome> Wait::spin(std::span<pollfd> others, os::Instant now) {
  Waiter& waiter = *waiter_;
  Engine& engine = *Engine::current();
  os::Instant end = now + waiter.spinning.next_length();
  if (waiter.spinning.is_futile() && !yielding.is_allowed(now)) end = now;
  const os::Instant first_yield = waiter.spinning.is_sharing_core() ? now : now + kBeforeYielding;
  os::Instant next_kernel_poll = now + kKernelPollInterval;
  bool was_preempted = false, has_yielded_core = false;
  std::optional<Outcome> outcome;
  for (unsigned polls = 1; !outcome && now < end; ++polls) {
    const bool yields = now >= first_yield && yielding.is_allowed(now);
    if (yields) {
      const os::Duration taken = yield(now);
      has_yielded_core = has_yielded_core || taken > kYieldWithoutSwitch;
      now += taken;
      end += std::max(taken - kCostOfASwitch, os::Duration{});  // What others used was not wasted.
      if (!waiter.is_registered) return Outcome::interrupted;
    }
    if (!waiter.is_woken) engine.poll();
    const bool reads_clock = yields || polls % kPollsPerClockRead == 0;
    if (!yields && (waiter.is_woken ? polls > kPollsPerClockRead : reads_clock)) {
      const os::Instant before = std::exchange(now, os::Clock::now());
      was_preempted = now - before > kPreemptionGap;
    }
    if (!waiter.is_woken && reads_clock) {
      engine.poll_sockets_if_due(now);
      if (now >= next_kernel_poll && !others.empty()) {
        waiter.is_woken = tcp::poll_kernel(others) != 0 || waiter.is_woken;
        next_kernel_poll = os::Clock::now() + kKernelPollInterval;
      }
    }
    if (!yields && !waiter.is_woken) lock_.yield_to_contenders();
    for (int i = 0; i < kPausesOfASlowPoll && polls > kQuickPolls && !waiter.is_woken; ++i) os::relax_cpu();
    outcome = outcome_at(now);
  }
  has_spun_without_result_ = !outcome;
  waiter.spinning.learn(outcome == Outcome::retry && !was_preempted, has_yielded_core);
  return outcome;
}

Wait::Outcome Wait::sleep(std::span<pollfd> others) {
  Waiter& waiter = *waiter_;
  for (Engine& engine = *Engine::current();;) {
    const bool is_leader = engine.prepare_to_sleep(waiter);
    if (const auto outcome = outcome_at(os::Clock::now())) return *outcome;
    const bool polls = is_leader || others.size() > kSpareEntries || mask_ != nullptr;
    if (!(polls ? sleep_in_poll(others, time_left(), is_leader) : sleep_on_semaphore(time_left()))) {
      return Outcome::interrupted;
    }
    if (waiter.is_woken) return this_thread().handled_signals != 0 ? Outcome::interrupted : Outcome::retry;
  }
}

// 0, or a negative errno value.
int Wait::sleep_unlocked(FunctionRef<int()> sleep) {
  is_asleep_ = true;
  lock_.unlock();
  const int result = sleep() < 0 ? -errno : 0;
  lock_.lock();
  is_asleep_ = false;
  waiter_->own_entries = {};
  if (!waiter_->is_registered) return -EINTR;
  Engine::current()->note_awake(*waiter_);
  return result;
}

// Always with a time limit, because only such a wait is ended by every signal that has a handler.
bool Wait::sleep_on_semaphore(Timeout left) {
  const os::Duration time = left.value_or(std::chrono::hours{24});
  if (&sem_clockwait == nullptr) {
    const timespec until = to_timespec(std::chrono::system_clock::now().time_since_epoch() + time);
    return sleep_unlocked([&] { return sem_timedwait(&waiter_->semaphore, &until); }) != -EINTR;
  }
  const timespec until = to_timespec(os::Clock::now().time_since_epoch() + time);
  return sleep_unlocked([&] { return sem_clockwait(&waiter_->semaphore, CLOCK_MONOTONIC, &until); }) != -EINTR;
}

bool Wait::sleep_in_poll(std::span<pollfd> others, Timeout left, bool is_leader) {
  Waiter& waiter = *waiter_;
  Engine& engine = *Engine::current();
  if (!engine.lend_wakeup(waiter)) left = std::min(left.value_or(kSleepWithoutWakeup), kSleepWithoutWakeup);
  const timespec time = to_timespec(left.value_or(os::Duration{}));
  const std::span<pollfd> own = waiter.own_entries = others.last(kSpareEntries);
  own[0] = {.fd = waiter.wakeup.fd(), .events = POLLIN};
  own[1] = {.fd = is_leader ? engine.resources().channel_fd() : -1, .events = POLLIN};
  own[2] = {.fd = is_leader ? engine.fd() : -1, .events = POLLIN};
  const int error =
      sleep_unlocked([&] { return embedder::ppoll(others.data(), others.size(), left ? &time : nullptr, mask_); });
  if (error == -EINTR) return false;
  waiter.wakeup.clear();
  if (own[1].revents != 0) engine.take_completion_event();
  if (own[2].revents != 0) engine.poll_sockets();
  const auto is_ready = [](const pollfd& entry) { return entry.revents != 0; };
  if (error != 0 || std::ranges::any_of(others.first(others.size() - kSpareEntries), is_ready)) waiter.is_woken = true;
  return true;
}

// Where handlers are not wrapped, as under rsockets, any of them may be the one that ran.
bool Wait::is_restartable() {
  const std::uint64_t handled = this_thread().handled_signals.exchange(0);
  if (timeout_ || waiter_ == nullptr) return false;
  for (int signal = 1; signal < NSIG; ++signal) {
    struct sigaction action {};
    if ((handled != 0 && (handled & signal_bit(signal)) == 0) || sigaction(signal, nullptr, &action) != 0) continue;
    const bool may_have_run = handled != 0 || (action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN);
    if (may_have_run && (action.sa_flags & SA_RESTART) == 0) return false;
  }
  return true;
}

}  // namespace verbena::stream
