#pragma once

#include <cstdint>
#include <span>

#include "base/result.hpp"

namespace verbena::os {

// Whose code a thread runs, which decides the size of its stack.
enum class ThreadRuns : bool { own_code, callbacks };

// One of Verbena's threads. It blocks all signals, its stack is not locked under mlockall, and the process ends with
// its last other thread as if this one did not exist.
class Thread {
 public:
  static Result<Thread> start(const char* name, ThreadRuns runs, void (*body)(void*), void* argument);

  bool is_current() const;
  // For one that runs own code, and whose body returns. Afterwards the kernel no longer counts it.
  void join() const;

 private:
  std::uintptr_t handle_ = 0;
  std::span<std::byte> stack_;
};

// A full memory barrier in every running thread of the process. It has to be enabled first, which is quick while there
// is only one thread. Both say false where the system refuses.
bool enable_process_barrier();
bool process_barrier();

}  // namespace verbena::os
