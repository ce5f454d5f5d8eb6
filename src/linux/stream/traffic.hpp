#pragma once

#include <atomic>
#include <cstdint>

namespace verbena::stream {

// The bytes of the program's calls on one connection, by the way that they took.
struct Traffic {
  // Calls that go straight to the kernel count without the guard.
  std::atomic<std::uint64_t> tcp_sent{0};
  std::atomic<std::uint64_t> tcp_received{0};
  std::uint64_t rdma_sent = 0;
  std::uint64_t rdma_received = 0;

  std::uint64_t total() const { return tcp_sent + tcp_received + rdma_sent + rdma_received; }
  void clear() {
    tcp_sent = tcp_received = 0;
    rdma_sent = rdma_received = 0;
  }
};

}  // namespace verbena::stream
