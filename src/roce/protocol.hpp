// What requesters and responders have in common: PSNs, segments, and the conversion between requests and packets.
#pragma once

#include "device/buffers.hpp"
#include "device/fault.hpp"
#include "device/send_request.hpp"
#include "wire/roce_packet.hpp"

namespace verbena::roce {

using device::Fault, device::MaybeFault, device::Operation, device::SendRequest, device::Verdict;
namespace faults = device::faults;

// How far `psn` is ahead of `base`; negative if it is behind.
constexpr std::int32_t psn_distance(std::uint32_t base, std::uint32_t psn) {
  return static_cast<std::int32_t>((psn - base) << 8) >> 8;
}

// What a packet counts for in a window beyond its payload. A socket's buffer charges about as much.
inline constexpr std::uint32_t kPacketOverhead = 512;

// The part of a message that packet number `index` carries.
struct Segment {
  std::uint32_t offset;
  std::uint32_t size;

  operator device::Buffers::Range() const { return {offset, size}; }

  static Segment of(std::uint64_t length, std::uint32_t index, std::uint32_t mtu) {
    return {index * mtu, static_cast<std::uint32_t>(std::min<std::uint64_t>(mtu, length - index * mtu))};
  }
};

// The headers of the packet that carries `segment`, or that asks for it if the request is a READ. They lack what the
// QP adds: the destination, the PSN, AckReq and MigReq.
wire::Packet packet_of(const SendRequest& request, wire::Service service, Segment segment);

// The request as far as one of its packets shows it, in the form that the rules take. Its length is the RETH's.
SendRequest request_of(const wire::Packet& packet);

wire::Service service_of(ibv_qp_type type);

}  // namespace verbena::roce
