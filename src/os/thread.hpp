#pragma once

#include <pthread.h>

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

  bool is_current() const { return pthread_equal(handle_, pthread_self()) != 0; }
  // For one that runs own code, and whose body returns. Afterwards the kernel no longer counts it.
  void join() const;

 private:
  pthread_t handle_{};
  std::span<std::byte> stack_;
};

}  // namespace verbena::os
