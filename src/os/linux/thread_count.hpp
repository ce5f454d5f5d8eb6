// glibc's count of the process's threads, which it names for debuggers.
#pragma once

namespace verbena::os {

unsigned* find_thread_count();  // Null if it cannot be found. It waits for the loader's lock.

}  // namespace verbena::os
