#pragma once

#include <cstdint>

#include "os/checkers.hpp"

namespace verbena::os {

// For a thread that never ends. glibc allocates a vector of TLS blocks for each thread and points only to its second
// entry, so valgrind would report it as possibly lost. This keeps a pointer to its start.
inline void keep_thread_in_sight() {
#if defined(__x86_64__)
  constexpr int kVectorInControlBlock = 1;
#else
  constexpr int kVectorInControlBlock = 0;
#endif
  [[maybe_unused]] static thread_local volatile std::uintptr_t vector = 0;
  if (!is_under_valgrind()) return;
  vector = 0;  // Its first use may make glibc replace the vector.
  vector = static_cast<std::uintptr_t*>(__builtin_thread_pointer())[kVectorInControlBlock] - 2 * sizeof(void*);
}

}  // namespace verbena::os
