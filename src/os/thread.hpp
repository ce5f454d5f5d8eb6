// Verbena's own threads, and a memory barrier across all threads of the process.
#pragma once

#include <cstdint>
#include <span>

#include "base/result.hpp"

namespace verbena::os {

// Whose code a thread runs, which decides the size of its stack.
enum class ThreadRuns : bool { own_code, callbacks };

// Blocks all signals. Its stack is not locked under mlockall, and the process ends with its last other thread as if
// this one did not exist.
class Thread {
 public:
  static Result<Thread> start(const char* name, ThreadRuns runs, void (*body)(void*), void* argument);

  bool is_current() const;
  // Only for ThreadRuns::own_code. On return the kernel no longer counts the thread.
  void join() const;

 private:
  std::uintptr_t handle_ = 0;
  std::span<std::byte> stack_;
};

// Asks that this thread, when it wakes, may preempt a thread that spins on its core. It gets no larger share for that.
void ask_for_short_time_slices();

// A full memory barrier in every running thread of the process. It has to be enabled first, which is quick while there
// is only one thread. Both return false where the system refuses.
bool enable_process_barrier();
bool process_barrier();

}  // namespace verbena::os
