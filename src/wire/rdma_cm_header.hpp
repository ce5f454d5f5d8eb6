// How the RDMA CM maps IP addresses and ports onto the InfiniBand CM: the service id, and the header before the
// program's private data in a REQ or SIDR_REQ.
#pragma once

#include <cstdint>
#include <span>

#include "base/ip_address.hpp"
#include "base/result.hpp"
#include "wire/big_endian.hpp"

namespace verbena::wire {

constexpr std::uint64_t rdma_cm_service_id(std::uint16_t port_space, std::uint16_t port) {
  return (std::uint64_t{port_space} << 16) + port;
}

inline constexpr std::size_t kRdmaCmHeaderSize = 36;

// The two addresses are of one family.
struct RdmaCmHeader {
  IpAddress source;
  IpAddress destination;
  std::uint16_t source_port = 0;

  bool operator==(const RdmaCmHeader&) const = default;
};

Bytes<kRdmaCmHeaderSize> encode(const RdmaCmHeader& header);
Result<RdmaCmHeader> decode_rdma_cm_header(std::span<const std::uint8_t> private_data);

}  // namespace verbena::wire
