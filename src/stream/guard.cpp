#include "stream/guard.hpp"

#include <cerrno>
#include <csignal>

#include "base/checkers.hpp"
#include "os/backoff.hpp"
#include "stream/engine.hpp"

namespace verbena::stream {
namespace {

// A spin lock, because threads spin for completions while they hold it, and a futex would put the others to sleep.
std::atomic<bool> is_locked{false};
std::atomic<int> contenders{0};

[[gnu::noinline]] void contend() {
  ++contenders;
  os::Backoff backoff;
  while (is_locked.load(std::memory_order_relaxed) || is_locked.exchange(true, std::memory_order_acquire)) {
    backoff.pause();
  }
  --contenders;
}

[[gnu::noinline]] void deliver_postponed_signals() {
  const std::uint64_t postponed = this_thread().postponed_signals.exchange(0);
  sigset_t signals;
  sigemptyset(&signals);
  for (int signal = 1; signal < NSIG; ++signal) {
    if ((postponed & signal_bit(signal)) != 0) sigaddset(&signals, signal);
  }
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
}

}  // namespace

void Guard::lock() {
  errno_ = errno;
  ++this_thread().depth;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  if (is_locked.exchange(true, std::memory_order_acquire)) [[unlikely]]
    contend();
  note_acquire();
  is_held_ = true;
}

void Guard::unlock() {
  if (Engine* engine = Engine::current()) engine->attend_to_news();
  is_held_ = false;
  note_release();
  is_locked.store(false, std::memory_order_release);
  ThreadState& thread = this_thread();
  std::atomic_signal_fence(std::memory_order_seq_cst);
  --thread.depth;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  if (thread.postponed_signals.load(std::memory_order_relaxed) != 0 && thread.depth == 0) [[unlikely]]
    deliver_postponed_signals();
  errno = errno_;
}

void Guard::give_way() {
  constexpr int kLongestWaitForContender = 100;
  if (contenders.load(std::memory_order_relaxed) == 0 &&
      this_thread().postponed_signals.load(std::memory_order_relaxed) == 0) {
    return;
  }
  unlock();
  for (int round = 0; round < kLongestWaitForContender && !is_locked.load(std::memory_order_relaxed); ++round) {
    os::relax_cpu();
  }
  lock();
}

void Guard::forget_contenders() { contenders = 0; }

}  // namespace verbena::stream
