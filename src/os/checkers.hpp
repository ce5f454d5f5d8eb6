#pragma once

#include <cstddef>
#include <cstdint>

// What ThreadSanitizer and valgrind must be told, so that they blame a program for its own mistakes alone.

// Null unless the program was built with ThreadSanitizer.
extern "C" {
[[gnu::weak, gnu::visibility("default")]] void __tsan_ignore_thread_begin();
[[gnu::weak, gnu::visibility("default")]] void __tsan_ignore_thread_end();
[[gnu::weak, gnu::visibility("default")]] void __tsan_acquire(void* address);
[[gnu::weak, gnu::visibility("default")]] void __tsan_release(void* address);
}

namespace verbena {

// ThreadSanitizer then sees Verbena's calls of malloc and memcpy, but not the atomics that order them.
inline bool is_half_seen_by_thread_sanitizer() {
#if defined(VERBENA_SANITIZED)
  return false;
#else
  return __builtin_expect(static_cast<long>(__tsan_ignore_thread_begin != nullptr), 0) != 0;
#endif
}

// While it lasts, this thread's accesses are as hidden from ThreadSanitizer as an adapter's.
class UnseenAccesses {
 public:
  UnseenAccesses() {
    if (is_half_seen_by_thread_sanitizer()) __tsan_ignore_thread_begin();
  }
  ~UnseenAccesses() {
    if (is_half_seen_by_thread_sanitizer()) __tsan_ignore_thread_end();
  }
  UnseenAccesses(const UnseenAccesses&) = delete;
  UnseenAccesses& operator=(const UnseenAccesses&) = delete;
};

// What a thread did before a release, such as a post, comes before what a thread does after an acquire, such as a
// completion. That order may pass through a peer, so there is one for a whole library.
inline char thread_order;
inline void note_release() {
  if (is_half_seen_by_thread_sanitizer()) __tsan_release(&thread_order);
}
inline void note_acquire() {
  if (is_half_seen_by_thread_sanitizer()) __tsan_acquire(&thread_order);
}

// valgrind's client requests are runs of instructions that do nothing on a processor. The answer is then 0.
inline std::uint64_t ask_valgrind([[maybe_unused]] std::uint64_t request, [[maybe_unused]] std::uint64_t first = 0,
                                  [[maybe_unused]] std::uint64_t second = 0) {
  [[maybe_unused]] const std::uint64_t words[6]{request, first, second};
  std::uint64_t answer = 0;
#if defined(__x86_64__)
  asm volatile("rolq $3, %%rdi; rolq $13, %%rdi; rolq $61, %%rdi; rolq $51, %%rdi; xchgq %%rbx, %%rbx"
               : "+d"(answer)
               : "a"(&words[0])
               : "cc", "memory");
#elif defined(__aarch64__)
  asm volatile(
      "mov x3, %0; mov x4, %1; ror x12, x12, #3; ror x12, x12, #13; ror x12, x12, #51; ror x12, x12, #61;"
      "orr x10, x10, x10; mov %0, x3"
      : "+r"(answer)
      : "r"(&words[0])
      : "cc", "memory", "x3", "x4");
#endif
  return answer;
}

inline bool is_under_valgrind() {
  constexpr std::uint64_t kRunningOnValgrind = 0x1001;
  return ask_valgrind(kRunningOnValgrind) != 0;
}

// Memcheck no longer takes these bytes for uninitialised. What has been freed stays so.
inline void mark_defined(const void* address, std::size_t size) {
  constexpr std::uint64_t kMakeDefinedIfAddressable = 0x4d43'000b;
  ask_valgrind(kMakeDefinedIfAddressable, reinterpret_cast<std::uint64_t>(address), size);
}

}  // namespace verbena
