#pragma once

#include <poll.h>
#include <sys/socket.h>

#include <cstdint>

// What the library that holds this code defines: the switch, or librdmacm for its rsockets.
namespace verbena::stream::host {

struct Policy {
  bool crosses_fabrics;
  // A move begins after this much traffic, where a call counts as at least the second number of bytes.
  std::int64_t traffic_before_move;
  std::int64_t least_traffic_of_a_call;
};
const Policy& policy();

// Makes the verbs and the RDMA CM callable. False if they are not to be had.
bool load_verbs();

// The C library's, which wait and are cancellation points.
int ppoll(pollfd* fds, nfds_t count, const timespec* timeout, const sigset_t* mask);
ssize_t sendmsg(int fd, const msghdr* message, int flags);
ssize_t recvmsg(int fd, msghdr* message, int flags);

}  // namespace verbena::stream::host
