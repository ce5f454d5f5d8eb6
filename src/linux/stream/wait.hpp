// How a call of the program's waits for a stream: it spins, yields and sleeps, and signals and cancellation end the
// wait.
#pragma once

#include <poll.h>
#include <semaphore.h>

#include <csignal>
#include <optional>
#include <span>

#include "base/function_ref.hpp"
#include "base/immovable.hpp"
#include "linux/stream/global_lock.hpp"
#include "linux/stream/spin_policy.hpp"
#include "os/event.hpp"

namespace verbena::stream {

using Timeout = std::optional<os::Duration>;  // Empty for never.

// A thread's state while it waits. It lives on the heap, because a signal handler may jump out of any wait.
class Waiter {
 public:
  // Needs the lock. Null if there is no memory.
  static Waiter* of_this_thread();
  static void after_fork_in_child();
  // Runs the program's handler, which need not return, and ends the wait that the signal came in.
  static void around_handler(int signal, FunctionRef<void()> handler);

  Waiter() { sem_init(&semaphore, 0, 0); }
  void wake();

  Waiter* next = nullptr;
  const void* subject = nullptr;
  int descriptor = -1;           // That of the read or write which waits.
  std::atomic<int> held_fd{-1};  // See close_held_fd().
  bool is_registered = false;
  bool is_sleeping = false;
  bool is_woken = false;
  // It sleeps on the semaphore, unless it has descriptors to poll. It then borrows an event from the engine.
  sem_t semaphore{};
  os::Event wakeup;
  std::span<pollfd> own_entries;
  SpinPolicy spinning;
};

// The waiting of one call.
class Wait : Immovable {
 public:
  enum class Outcome : std::uint8_t { retry, timed_out, interrupted };
  static constexpr std::size_t kSpareEntries = 3;

  // `mask` is the signal mask to sleep with, if not the thread's.
  Wait(GlobalLock& lock, Timeout timeout, const sigset_t* mask = nullptr)
      : lock_(lock), timeout_(timeout), mask_(mask) {}
  ~Wait();

  // Returns once the engine has events for `subject` (for anything, if that is null) or the kernel has for `others`,
  // whose last kSpareEntries are for this call to use. It releases the lock meanwhile, and is a cancellation point. The
  // engine may be gone afterwards.
  Outcome pause(const void* subject, std::span<pollfd> others = {}, int descriptor = -1);
  Timeout time_left() const;

  // After an interruption: whether the kernel would begin a read or a write again.
  bool is_restartable();

 private:
  std::optional<Outcome> spin(std::span<pollfd> others, os::Instant now);
  os::Duration yield(os::Instant now);
  Outcome sleep(std::span<pollfd> others);
  // Each returns false if a signal has ended the wait.
  bool sleep_on_semaphore(Timeout left);
  bool sleep_in_poll(std::span<pollfd> others, Timeout left, bool is_leader);
  int sleep_unlocked(FunctionRef<int()> sleep);
  std::optional<Outcome> outcome_at(os::Instant now) const;

  GlobalLock& lock_;
  Timeout timeout_;
  const sigset_t* mask_;
  Waiter* waiter_ = nullptr;
  os::Instant began_{};
  bool has_spun_without_result_ = false;
  bool is_asleep_ = false;
};

timespec to_timespec(os::Duration duration);

}  // namespace verbena::stream
