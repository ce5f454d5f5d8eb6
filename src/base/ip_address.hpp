#pragma once

#include <algorithm>
#include <array>
#include <compare>
#include <cstdint>
#include <string>

namespace verbena {

// An IP address in the form of a RoCEv2 GID: IPv6 as it is, IPv4 as ::ffff:a.b.c.d.
struct IpAddress {
  std::array<std::uint8_t, 16> bytes{};

  static constexpr IpAddress ipv4(std::uint8_t a, std::uint8_t b, std::uint8_t c, std::uint8_t d) {
    return {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, a, b, c, d}};
  }
  static constexpr IpAddress ipv4_loopback() { return ipv4(127, 0, 0, 1); }
  static constexpr IpAddress ipv6_loopback() { return {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}}; }
  static constexpr IpAddress from_bytes(const std::uint8_t* sixteen) {
    IpAddress address;
    std::copy_n(sixteen, address.bytes.size(), address.bytes.begin());
    return address;
  }

  constexpr bool is_ipv4() const {
    return std::equal(bytes.begin(), bytes.begin() + 12, ipv4_loopback().bytes.begin());
  }
  constexpr bool is_unspecified() const { return *this == IpAddress{} || *this == ipv4(0, 0, 0, 0); }
  constexpr bool is_loopback() const { return is_ipv4() ? bytes[12] == 127 : *this == ipv6_loopback(); }
  constexpr bool is_multicast() const { return is_ipv4() ? (bytes[12] & 0xf0) == 0xe0 : bytes[0] == 0xff; }

  std::string text() const;

  constexpr auto operator<=>(const IpAddress&) const = default;
};

}  // namespace verbena
