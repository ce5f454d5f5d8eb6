#pragma once

#include <sys/types.h>

namespace verbena::os {

// Whether every thread of a process has ended, whether or not it has been waited for. False if that cannot be told.
bool has_exited(pid_t pid);

}  // namespace verbena::os
