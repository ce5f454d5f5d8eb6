// The one lock over all connections of a process, and the per-thread state that makes it safe for signal handlers.
#pragma once

#include <semaphore.h>

#include <atomic>
#include <cerrno>
#include <csetjmp>
#include <cstdint>

#include "base/immovable.hpp"

namespace verbena::stream {

class Waiter;

struct ThreadState {
  // Above zero while the thread runs Verbena's own code, whose calls of the C library are passed straight on.
  int depth;
  // A bit for each signal that is held back until `depth` is zero, and for each whose handler has run during a wait.
  std::atomic<std::uint64_t> postponed_signals;
  std::atomic<std::uint64_t> handled_signals;
  Waiter* waiter;
  sigjmp_buf* recovery;  // While it copies to or from the program's memory.
};

inline ThreadState& this_thread() {
  [[gnu::tls_model("initial-exec")]] static thread_local constinit ThreadState state{};
  return state;
}

inline bool is_internal_call() { return this_thread().depth != 0; }
// Lowers the depth, and lets in the signals that were held back if that makes it zero.
void end_internal_call();

constexpr std::uint64_t signal_bit(int signal) { return std::uint64_t{1} << (signal - 1); }

// Holds the lock, as std::unique_lock does. It is never held while waiting for a peer's program, nor over a
// cancellation point. Unlocking first lets every scheduled stream make progress, and restores errno to what it was at
// locking.
class GlobalLock : Immovable {
 public:
  GlobalLock() { lock(); }
  ~GlobalLock() {
    if (is_held_) unlock();
  }

  void lock();
  void unlock();
  // For a holder that is only spinning: lets in other threads and signal handlers, if there are any.
  void yield_to_contenders();
  // Passes on the result of a call of the C library. If that has failed, unlocking restores its errno instead.
  int keep_errno(int result) {
    if (result < 0) errno_ = errno;
    return result;
  }

  // Defers sem_post(), or the thread that it wakes would find the lock still held.
  static void post_on_unlock(sem_t& semaphore);
  static void await_posts();  // Before such a semaphore is freed.

  // In a forked child, whose other threads are gone.
  static void forget_contenders();

 private:
  bool is_held_ = false;
  int errno_ = 0;
};

}  // namespace verbena::stream
