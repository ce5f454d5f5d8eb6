#pragma once

#include <pthread.h>

#include "base/result.hpp"

namespace verbena::os {

// Whose code a thread runs, which decides the size of its stack.
enum class ThreadRuns : bool { own_code, callbacks };

// Starts one of Verbena's threads, which runs `body` for the rest of the process's life. It blocks all signals, its
// stack is not locked under mlockall, and the process ends with its last other thread as if this one did not exist.
Result<pthread_t> start_thread(const char* name, ThreadRuns runs, void (*body)(void*), void* argument);

}  // namespace verbena::os
