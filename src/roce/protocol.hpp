#pragma once

#include "device/limits.hpp"
#include "wire/roce_packet.hpp"

// What the requester and the responder have in common. Neither does I/O nor reads a clock.
namespace verbena::roce {

// How far `psn` is ahead of `base`; negative if it is behind.
constexpr std::int32_t psn_distance(std::uint32_t base, std::uint32_t psn) {
  return static_cast<std::int32_t>((psn - base) << 8) >> 8;
}

// Where the packets of one QP go. It fills in dest_qp and MigReq.
class PacketSink {
 public:
  // Returns the place for the payload, to be filled before the next call.
  virtual std::byte* emit(wire::Packet& packet, std::size_t payload_size) = 0;

 protected:
  ~PacketSink() = default;
};

}  // namespace verbena::roce
