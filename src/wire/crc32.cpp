#include "wire/crc32.hpp"

#include <libdeflate.h>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

// libdeflate multiplies 256 bits at a time only from version 1.20, and that is more than twice as fast. So the bulk of
// a packet is folded here into 16 bytes that have the same CRC, and the library does the rest.
namespace verbena::wire {
namespace {

#if defined(__x86_64__) && LIBDEFLATE_VERSION_MAJOR == 1 && LIBDEFLATE_VERSION_MINOR < 20
#define VERBENA_FOLDS __attribute__((target("avx2,pclmul,vpclmulqdq")))

constexpr std::size_t kVector = 32, kStride = 4 * kVector;

consteval std::int64_t x_to_the(unsigned power) {
  std::uint32_t value = crc::kOne;
  while (power-- != 0) value = crc::times_x(value);
  return value;
}

VERBENA_FOLDS inline __m256i load(const std::byte* from, std::size_t vector) {
  return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from + vector * kVector));
}

// Moves each half of `sum` on by `Bytes`, modulo the polynomial, and adds what is there.
template <unsigned Bytes>
VERBENA_FOLDS inline __m256i fold(__m256i sum, __m256i there) {
  constexpr std::int64_t kForEarlier = x_to_the(8 * Bytes + 31), kForLater = x_to_the(8 * Bytes - 33);
  const __m256i factors = _mm256_set_epi64x(kForLater, kForEarlier, kForLater, kForEarlier);
  return there ^ _mm256_clmulepi64_epi128(sum, factors, 0x00) ^ _mm256_clmulepi64_epi128(sum, factors, 0x11);
}

// The size must be a multiple of kStride.
VERBENA_FOLDS std::uint32_t crc32_by_folding(std::uint32_t so_far, std::span<const std::byte> bytes) {
  const std::byte* next = bytes.data();
  __m256i a = load(next, 0) ^ _mm256_set_epi64x(0, 0, 0, ~so_far);
  __m256i b = load(next, 1), c = load(next, 2), d = load(next, 3);
  while ((next += kStride) != bytes.data() + bytes.size()) {
    a = fold<kStride>(a, load(next, 0));
    b = fold<kStride>(b, load(next, 1));
    c = fold<kStride>(c, load(next, 2));
    d = fold<kStride>(d, load(next, 3));
  }
  d = fold<kVector>(fold<2 * kVector>(a, c), fold<2 * kVector>(b, d));
  const __m128i folded = _mm256_castsi256_si128(fold<kVector / 2>(d, _mm256_permute2x128_si256(d, d, 1)));
  return libdeflate_crc32(~0U, &folded, sizeof folded);
}
#endif

}  // namespace

std::uint32_t crc32(std::uint32_t so_far, std::span<const std::byte> bytes) {
#ifdef VERBENA_FOLDS
  if (bytes.size() >= 2 * kStride && __builtin_cpu_supports("vpclmulqdq") && __builtin_cpu_supports("avx2")) {
    const std::size_t bulk = bytes.size() - bytes.size() % kStride;
    so_far = crc32_by_folding(so_far, bytes.first(bulk));
    bytes = bytes.subspan(bulk);
  }
#endif
  return bytes.empty() ? so_far : libdeflate_crc32(so_far, bytes.data(), bytes.size());
}

}  // namespace verbena::wire
