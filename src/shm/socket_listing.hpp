// The file that holds a process's socket rings, as far as `verbena stat` reads it. Each connection on RDMA has a slot.
#pragma once

#include <vector>

#include "base/socket_address.hpp"
#include "os/mapping.hpp"
#include "os/process.hpp"

namespace verbena::shm {

inline constexpr const char* kSocketFileName = "verbena-rings";

// A slot holds a header, the receive ring and the send ring.
inline constexpr std::size_t kSocketHeaderSize = 4096;
inline constexpr std::size_t kSocketRingSize = 256 * 1024;
inline std::size_t socket_slot_size() { return os::page_ceiling(kSocketHeaderSize + 2 * kSocketRingSize); }

// In the header. The connection's process writes it and never reads it.
struct SocketRecord {
  std::uint64_t rdma_sent;
  std::uint64_t rdma_received;
  IpEndpoint local;
  IpEndpoint peer;
  std::uint32_t qp_number;  // 0 while the slot carries no connection.
};
inline constexpr std::size_t kSocketRecordOffset = kSocketHeaderSize / 2;

// The connections that a process has on RDMA. Empty also if it has gone, or may not be inspected.
std::vector<SocketRecord> list_sockets(os::Pid pid);

}  // namespace verbena::shm
