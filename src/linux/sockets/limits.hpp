#pragma once

#include <sys/resource.h>

namespace verbena::sockets {

// Before and after the program changes one of its own limits.
void before_changing_limit(int resource, const rlimit& limit);
void review_limits();

}  // namespace verbena::sockets
