#include "base/copy.hpp"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace verbena {
namespace {

#if defined(__x86_64__)
// From about this size glibc, like the kernel, copies with `rep movsb`.
constexpr std::size_t kSmallestStringCopy = 2048;

// On AMD processors a vector loop is never slower than `rep movsb`, and is far quicker for some relative alignments and
// for lines that are not in this core's cache.
bool has_poor_string_copy(std::size_t size) {
  return size >= kSmallestStringCopy && __builtin_cpu_is("amd") && __builtin_cpu_supports("avx2");
}

bool overlap(const std::byte* to, const std::byte* from, std::size_t size) {
  const std::uintptr_t distance = reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from);
  return distance < size || -distance < size;
}

__attribute__((target("avx2"))) void copy_with_vectors(std::byte* to, const std::byte* from, std::size_t size) {
  constexpr std::size_t kVector = sizeof(__m256i), kStride = 4 * kVector;
  std::size_t done = -reinterpret_cast<std::uintptr_t>(to) % kCacheLine;
  std::memcpy(to, from, done);
  for (; done + kStride <= size; done += kStride) {
    const auto* source = reinterpret_cast<const __m256i*>(from + done);
    auto* target = reinterpret_cast<__m256i*>(to + done);
    const __m256i a = _mm256_loadu_si256(source), b = _mm256_loadu_si256(source + 1);
    const __m256i c = _mm256_loadu_si256(source + 2), d = _mm256_loadu_si256(source + 3);
    _mm256_store_si256(target, a);
    _mm256_store_si256(target + 1, b);
    _mm256_store_si256(target + 2, c);
    _mm256_store_si256(target + 3, d);
  }
  std::memcpy(to + done, from + done, size - done);
}
#endif

}  // namespace

bool is_slow_to_copy([[maybe_unused]] std::uintptr_t to, [[maybe_unused]] std::uintptr_t from,
                     [[maybe_unused]] std::size_t size) {
#if defined(__x86_64__)
  return has_poor_string_copy(size) && (to - from) % 4096 - 1 < 63;
#else
  return false;
#endif
}

void copy_bytes_past_cache(std::byte* to, const std::byte* from, std::size_t size) {
  std::size_t done = 0;
#if defined(__x86_64__)
  if (reinterpret_cast<std::uintptr_t>(to) % kCacheLine == 0) {
    for (; done + sizeof(__m128i) <= size; done += sizeof(__m128i)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + done),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + done)));
    }
    _mm_sfence();
  }
#endif
  copy_many_bytes(to + done, from + done, size - done);
}

void copy_many_bytes(std::byte* to, const std::byte* from, std::size_t size) {
#if defined(__x86_64__)
  if (has_poor_string_copy(size) && !overlap(to, from, size)) {
    return copy_with_vectors(to, from, size);
  }
#endif
  std::memmove(to, from, size);
}

}  // namespace verbena
