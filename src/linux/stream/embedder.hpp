// The functions that a library which links this folder must define: the socket switch, or librdmacm for its rsockets.
#pragma once

#include <poll.h>
#include <sys/socket.h>

#include <cstdint>

namespace verbena::stream::embedder {

struct Policy {
  bool crosses_fabrics;
  bool avoids_slow_paths;
  // A move begins after this many bytes of traffic. Each call counts as at least the second number of bytes.
  std::int64_t traffic_before_move;
  std::int64_t least_traffic_of_a_call;
};
const Policy& policy();

// Makes the verbs and the RDMA CM callable. False if they are not available.
bool load_verbs();
// Once all that was made with them has been destroyed.
void close_devices();

// Whether one more link, for the socket `fd`, could take something that the program needs.
bool is_near_limit(int fd, std::size_t links);

// The C library's own, past any wrapper. They block, and are cancellation points.
int ppoll(pollfd* fds, nfds_t count, const timespec* timeout, const sigset_t* mask);
ssize_t sendmsg(int fd, const msghdr* message, int flags);
ssize_t recvmsg(int fd, msghdr* message, int flags);

}  // namespace verbena::stream::embedder
