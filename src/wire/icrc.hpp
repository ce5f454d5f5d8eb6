// The invariant CRC (ICRC), which also covers the IP and UDP headers that a UDP socket neither takes nor shows.
#pragma once

#include <optional>
#include <span>

#include "base/ip_address.hpp"

namespace verbena::wire {

// The fields of a packet's IP and UDP headers. Both addresses are of one family.
struct Envelope {
  IpAddress source;
  IpAddress destination;
  std::uint16_t source_port = 0;
  std::uint16_t destination_port = 0;
  std::uint32_t flow_label = 0;
  std::uint8_t traffic_class = 0;
  std::uint8_t hop_limit = 0;

  bool operator==(const Envelope&) const = default;
};

inline constexpr std::size_t kMaxNetworkHeadersSize = 48;

// The IP and UDP headers of a packet of `size` bytes as Linux sends them, with don't-fragment set. The UDP checksum is
// zero. Returns how many bytes it wrote.
std::size_t encode_network_headers(const Envelope& envelope, std::uint16_t identification, std::size_t size,
                                   std::span<std::byte, kMaxNetworkHeadersSize> to);

// Writes the ICRC into the last four bytes of `packet`. `identification` is the IPv4 header's, and unused for IPv6.
void seal(const Envelope& envelope, std::uint16_t identification, std::span<std::byte> packet);

// The IPv4 identification under which the ICRC is right, if there is one. `likely` is the quickest to confirm. The
// packet has at least a BTH and an ICRC, and at most kMaxPacketSize bytes.
std::optional<std::uint16_t> verify(const Envelope& envelope, std::uint16_t likely, std::span<const std::byte> packet);

}  // namespace verbena::wire
