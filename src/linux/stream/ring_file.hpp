#pragma once

#include "linux/stream/protocol.hpp"
#include "linux/stream/tcp.hpp"
#include "os/mapping.hpp"

// The file that holds a process's rings. Each link has a slot: the words, a label, the inbound ring and the outbound.
namespace verbena::stream {

inline constexpr const char* kRingFileName = "verbena-rings";

inline std::size_t slot_size() { return os::page_ceiling(kRingOffset + 2 * kRingSize); }

// For whoever lists the process's connections. The stream only writes it.
struct Label {
  std::uint64_t rdma_sent;
  std::uint64_t rdma_received;
  tcp::Endpoints endpoints;
  std::uint32_t qp_number;  // 0 while the link carries no connection.
};
inline constexpr std::size_t kLabelOffset = kRingOffset / 2;

}  // namespace verbena::stream
