// What a stream needs of its Connection: the kernel's socket, and the counters of traffic.
#pragma once

#include <utility>

#include "linux/stream/sharing.hpp"

namespace verbena::stream {

// The bytes of the program's calls on one connection, by the way that they took.
struct Traffic {
  // Calls that go straight to the kernel count without the lock.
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

struct Socket {
  const int& fd;  // Any of its descriptors, to be read anew at each use.
  bool is_active_side;
  bool is_shared;  // With passive holders. See sharing.hpp.
  // An error for the next call to report. It is kept here because SO_ERROR cannot be set.
  std::atomic<int>& pending_error;
  Sharing& sharing;
  mutable bool is_inconsistent = false;

  void set_inconsistent(bool is) const {
    if (is_shared && std::exchange(is_inconsistent, is) != is) sharing.set_inconsistent(is);
  }
};

}  // namespace verbena::stream
