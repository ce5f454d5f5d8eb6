// poll() and select() over a mix of streams and other descriptors. `plain` makes the program's call unchanged.
#pragma once

#include <sys/select.h>

#include "linux/stream/descriptors.hpp"
#include "linux/stream/wait.hpp"

namespace verbena::stream {

// Each is empty for an infinite time-out, and for one that the kernel will refuse.
Timeout timeout_of(int milliseconds);
Timeout timeout_of(const timespec* time);
bool is_valid(const timespec* time);

int poll(pollfd* fds, nfds_t count, Timeout timeout, const sigset_t* mask, Call plain);

// How many of `count` descriptors select() is to look at.
int selectable_count(int count);

struct DescriptorSets {
  int count;
  fd_set* read;
  fd_set* write;
  fd_set* except;
};
int pselect(const DescriptorSets& sets, const timespec* timeout, const sigset_t* mask, Call plain);
// Leaves the time that is left in `timeout`.
int select(const DescriptorSets& sets, timeval* timeout, Call plain);

// Adds POLLRDNORM and POLLWRNORM.
constexpr short with_synonyms(short events) {
  return static_cast<short>(events | ((events & POLLIN) != 0 ? POLLRDNORM : 0) |
                            ((events & POLLOUT) != 0 ? POLLWRNORM : 0));
}
// A stream's readiness, as the poll events that `wanted` asks for.
short events_for(Connection& connection, short wanted);

}  // namespace verbena::stream
