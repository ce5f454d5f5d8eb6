// Cache-line prefetches and memory fences.
#pragma once

#include <atomic>
#include <cstddef>

namespace verbena {

inline constexpr std::size_t kCacheLine = 64;

// Whether the stores of two copies, one after the other, become visible in that order without a fence.
#if defined(__x86_64__)
inline constexpr bool kStoresKeepOrder = true;
#else
inline constexpr bool kStoresKeepOrder = false;
#endif

inline void prefetch_to_read(const void* address) { __builtin_prefetch(address, 0); }

// Takes a cache line from the cores that have read it, ahead of writing it.
inline void prefetch_to_write(const void* address) {
#if defined(__x86_64__)
  asm volatile("prefetchw (%0)" : : "r"(address));  // The builtin would need -mprfchw.
#else
  __builtin_prefetch(address, 1);
#endif
}

// ThreadSanitizer cannot follow a fence, and GCC refuses to compile one for it.
#if defined(__SANITIZE_THREAD__)
inline void full_fence() { __sync_synchronize(); }
inline void release_fence() { full_fence(); }
#else
inline void full_fence() { std::atomic_thread_fence(std::memory_order_seq_cst); }
inline void release_fence() { std::atomic_thread_fence(std::memory_order_release); }
#endif

}  // namespace verbena
