#pragma once

#include <optional>
#include <span>

#include "base/ip_address.hpp"

// The invariant CRC, which also covers the IP and UDP headers that a UDP socket neither takes nor shows.
namespace verbena::wire {

// What those headers say. Both addresses are of one family.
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

// Fills in the last four bytes of `packet`. IPv6 has no identification.
void seal(const Envelope& envelope, std::uint16_t identification, std::span<std::byte> packet);

// The identification under which the ICRC is right, if there is one. `likely` is the quickest to confirm. The packet
// has at least a BTH and an ICRC, and at most kMaxPacketSize bytes.
std::optional<std::uint16_t> verify(const Envelope& envelope, std::uint16_t likely, std::span<const std::byte> packet);

}  // namespace verbena::wire
