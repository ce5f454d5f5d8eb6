// The IPv4 header, which the ICRC covers and which a UD receive buffer shows.
#pragma once

#include <cstdint>

#include "wire/big_endian.hpp"

namespace verbena::wire {

inline constexpr std::uint32_t kUdpProtocol = 17;
inline constexpr std::uint32_t kDontFragment = 0x4000;

struct Ipv4Header {
  std::uint8_t version_and_length;
  std::uint8_t type_of_service;
  BigEndian<2> total_length, identification, fragment;
  std::uint8_t time_to_live, protocol;
  BigEndian<2> checksum;
  Bytes<4> source, destination;
};
static_assert(is_layout_of<Ipv4Header>(20));

// The checksum of a header whose 16-bit or 32-bit words add up to `sum`, in the byte order in which they were read.
constexpr std::uint16_t internet_checksum(std::uint64_t sum) {
  while (sum > 0xffff) sum = (sum & 0xffff) + (sum >> 16);
  return static_cast<std::uint16_t>(~sum);
}

}  // namespace verbena::wire
