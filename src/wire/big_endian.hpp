// The types that wire layouts are made of. They hold only bytes: no padding, no alignment, no silent conversion.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace verbena::wire {

template <std::size_t N>
using Bytes = std::array<std::uint8_t, N>;

// An unsigned number of N bytes. Setting it drops the bits that do not fit.
template <std::size_t N>
struct BigEndian {
  using Value = std::conditional_t<(N <= 2), std::uint16_t, std::conditional_t<(N <= 4), std::uint32_t, std::uint64_t>>;

  Bytes<N> bytes;

  constexpr Value get() const {
    std::uint64_t value = 0;
    for (const std::uint8_t byte : bytes) value = (value << 8) | byte;
    return static_cast<Value>(value);
  }
  constexpr void set(std::uint64_t value) {
    for (std::size_t i = N; i-- > 0; value >>= 8) bytes[i] = static_cast<std::uint8_t>(value);
  }
};

// Bits High to Low of a byte, 7 being the most significant. The fields that share a byte stand in one union.
template <int High, int Low = High>
struct Bits {
  static constexpr std::uint8_t kMax = (1U << (High - Low + 1)) - 1;

  std::uint8_t byte;

  std::uint8_t get() const { return (byte >> Low) & kMax; }
  void set(unsigned value) { byte = static_cast<std::uint8_t>((byte & ~(kMax << Low)) | ((value & kMax) << Low)); }
};

// Whether T can be copied to and from `size` bytes of a packet.
template <class T>
constexpr bool is_layout_of(std::size_t size) {
  return sizeof(T) == size && alignof(T) == 1 && std::has_unique_object_representations_v<T>;
}

}  // namespace verbena::wire
