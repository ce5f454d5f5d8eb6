// Network byte order, for numbers in the verbs' structures and in packets. Each function converts in both directions.
#pragma once

#include <bit>
#include <cstdint>

namespace verbena {

static_assert(std::endian::native == std::endian::little);

constexpr std::uint16_t big_endian16(std::uint16_t value) { return __builtin_bswap16(value); }
constexpr std::uint32_t big_endian32(std::uint32_t value) { return __builtin_bswap32(value); }
constexpr std::uint64_t big_endian64(std::uint64_t value) { return __builtin_bswap64(value); }

inline constexpr std::uint32_t kMask24 = 0xff'ffff;

}  // namespace verbena
