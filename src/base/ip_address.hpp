// An IP address in the form of a RoCEv2 GID: IPv6 as it is, IPv4 as ::ffff:a.b.c.d.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>

namespace verbena {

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

  static std::optional<IpAddress> parse(const std::string& text);

  constexpr bool is_ipv4() const {
    return halves()[0] == 0 && bytes[8] == 0 && bytes[9] == 0 && bytes[10] == 0xff && bytes[11] == 0xff;
  }
  constexpr bool is_unspecified() const { return *this == IpAddress{} || *this == ipv4(0, 0, 0, 0); }
  constexpr bool is_loopback() const { return is_ipv4() ? bytes[12] == 127 : *this == ipv6_loopback(); }
  constexpr bool is_link_local() const { return bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80; }  // IPv6 only.
  constexpr bool is_multicast() const { return is_ipv4() ? (bytes[12] & 0xf0) == 0xe0 : bytes[0] == 0xff; }

  std::string text() const;

  // Comparing the bytes would call memcmp, several times for each datagram.
  constexpr std::array<std::uint64_t, 2> halves() const { return std::bit_cast<std::array<std::uint64_t, 2>>(bytes); }
  constexpr bool operator==(const IpAddress& other) const {
    return halves()[0] == other.halves()[0] && halves()[1] == other.halves()[1];
  }
  constexpr auto operator<=>(const IpAddress&) const = default;
};

}  // namespace verbena
