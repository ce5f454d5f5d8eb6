#include "linux/stream/global_lock.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

#include "base/lock_rank.hpp"
#include "linux/stream/engine.hpp"
#include "os/backoff.hpp"
#include "os/checkers.hpp"

namespace verbena::stream {
namespace {

// A futex that is released by a plain store. A contender spins at first, and sleeps if the holder seems not to run.
std::atomic<int> is_locked{0};
std::atomic<int> contenders{0};
std::atomic<bool> has_sleeper{false};

using Semaphores = std::array<sem_t*, 16>;
Semaphores due_posts;
std::size_t due_post_count = 0;
std::atomic<int> posters{0};

[[gnu::noinline]] void contend() {
  constexpr int kSpins = 100;
  constexpr timespec kLongestSleep{.tv_nsec = 1'000'000};  // The holder may miss `has_sleeper`, as it has no fence.
  ++contenders;
  int tries = 0;
  for (; is_locked.load(std::memory_order_relaxed) != 0 || is_locked.exchange(1, std::memory_order_acquire) != 0;
       ++tries) {
    if (tries < kSpins) {
      os::relax_cpu();
      continue;
    }
    has_sleeper = true;
    syscall(SYS_futex, &is_locked, FUTEX_WAIT_PRIVATE, 1, &kLongestSleep);
  }
  if (--contenders != 0 && tries > kSpins) has_sleeper = true;
}

void release() {
  note_unlocking(LockRank::switch_global);
  tsan_release();
  is_locked.store(0, std::memory_order_release);
  if (has_sleeper.load(std::memory_order_relaxed) && has_sleeper.exchange(false)) [[unlikely]]
    syscall(SYS_futex, &is_locked, FUTEX_WAKE_PRIVATE, 1);
}

[[gnu::noinline]] void release_and_post() {
  const Semaphores semaphores = due_posts;
  const std::size_t count = std::exchange(due_post_count, 0);
  ++posters;
  release();
  for (std::size_t i = 0; i < count; ++i) sem_post(semaphores[i]);
  --posters;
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

void end_internal_call() {
  ThreadState& thread = this_thread();
  std::atomic_signal_fence(std::memory_order_seq_cst);
  --thread.depth;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  if (thread.postponed_signals.load(std::memory_order_relaxed) != 0 && thread.depth == 0) [[unlikely]]
    deliver_postponed_signals();
}

void GlobalLock::lock() {
  errno_ = errno;
  ++this_thread().depth;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  note_locking(LockRank::switch_global);
  if (is_locked.exchange(1, std::memory_order_acquire) != 0) [[unlikely]]
    contend();
  tsan_acquire();
  is_held_ = true;
}

void GlobalLock::unlock() {
  if (Engine* engine = Engine::current()) engine->progress_scheduled();
  is_held_ = false;
  due_post_count == 0 ? release() : release_and_post();
  end_internal_call();
  errno = errno_;
}

void GlobalLock::yield_to_contenders() {
  constexpr int kLongestWaitForContender = 100;
  if (contenders.load(std::memory_order_relaxed) == 0 && due_post_count == 0 &&
      this_thread().postponed_signals.load(std::memory_order_relaxed) == 0) {
    return;
  }
  unlock();
  for (int round = 0; round < kLongestWaitForContender && contenders.load(std::memory_order_relaxed) != 0 &&
                      is_locked.load(std::memory_order_relaxed) == 0;
       ++round) {
    os::relax_cpu();
  }
  lock();
}

void GlobalLock::post_on_unlock(sem_t& semaphore) {
  if (due_post_count < due_posts.size()) {
    due_posts[due_post_count++] = &semaphore;
  } else {
    sem_post(&semaphore);
  }
}

void GlobalLock::await_posts() {
  for (os::Backoff backoff; posters != 0;) backoff.pause();
}

void GlobalLock::forget_contenders() {
  contenders = posters = 0;
  due_post_count = 0;
}

}  // namespace verbena::stream
