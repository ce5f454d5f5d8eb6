// Ethernet's CRC-32, on which the ICRC is built.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace verbena::wire {

// Continues the CRC `so_far` of the bytes before.
std::uint32_t crc32(std::uint32_t so_far, std::span<const std::byte> bytes);

// Arithmetic modulo its polynomial, with x^0 as the top bit.
namespace crc {

inline constexpr std::uint32_t kPolynomial = 0xedb8'8320, kOne = 1U << 31;

constexpr std::uint32_t times_x(std::uint32_t a) { return a >> 1 ^ (-(a & 1) & kPolynomial); }
constexpr std::uint32_t over_x(std::uint32_t a) { return (a & kOne) != 0 ? (a ^ kPolynomial) << 1 | 1 : a << 1; }

constexpr std::uint32_t product(std::uint32_t a, std::uint32_t b) {
  std::uint32_t sum = 0;
  for (; a != 0; a <<= 1, b = times_x(b)) sum ^= -(a >> 31) & b;
  return sum;
}

}  // namespace crc
}  // namespace verbena::wire
