#pragma once

#include <cstdint>

namespace verbena {

// Of a header whose 16-bit or 32-bit words add up to `sum`, in the byte order in which they were read.
constexpr std::uint16_t internet_checksum(std::uint64_t sum) {
  while (sum > 0xffff) sum = (sum & 0xffff) + (sum >> 16);
  return static_cast<std::uint16_t>(~sum);
}

}  // namespace verbena
