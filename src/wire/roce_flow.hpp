// What a RoCEv2 packet tells switches in its IP and UDP headers: which flow it belongs to, and about congestion.
#pragma once

#include <cstdint>

namespace verbena::wire {

// The UDP source port that Linux has adapters use. Both ends of a connection work out the same one.
constexpr std::uint16_t source_port_of(std::uint32_t flow_label, std::uint32_t own_qp, std::uint32_t peer_qp) {
  if (flow_label == 0) {
    const std::uint64_t product = std::uint64_t{own_qp} * peer_qp, folded = product ^ product >> 20;
    flow_label = (folded ^ folded >> 40) & 0xf'ffff;
  }
  return 0xc000 | ((flow_label ^ flow_label >> 14) & 0x3fff);
}

// The low two bits of a traffic class. The others are its DSCP.
namespace ecn {
inline constexpr std::uint8_t kMask = 3;
inline constexpr std::uint8_t kCapable = 2;    // ECT(0): a switch may mark the packet where it would have dropped it.
inline constexpr std::uint8_t kCongested = 3;  // CE: a switch has marked it.
}  // namespace ecn

constexpr bool is_marked(std::uint8_t traffic_class) { return (traffic_class & ecn::kMask) == ecn::kCongested; }
constexpr std::uint8_t ecn_capable(std::uint8_t traffic_class) { return (traffic_class & ~ecn::kMask) | ecn::kCapable; }

// DSCP 48, as a ConnectX has it, so that a CNP does not wait in the queue that it is about.
inline constexpr std::uint8_t kCnpTrafficClass = ecn_capable(48 << 2);

}  // namespace verbena::wire
