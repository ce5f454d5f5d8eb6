// There are no rsockets. These exist because programs import them, and every descriptor is an ordinary one.
#include <rdma/rsocket.h>

#include "base/c_boundary.hpp"

using namespace verbena;

namespace {

int not_an_rsocket(const char* call, int descriptor) {
  refuse(call, Error{EBADF, "descriptor {} is no rsocket", descriptor});
  return -1;
}

}  // namespace

VERBENA_EXPORT int rpoll(pollfd* fds, nfds_t nfds, int timeout) { return poll(fds, nfds, timeout); }

VERBENA_EXPORT int rselect(int nfds, fd_set* readfds, fd_set* writefds, fd_set* exceptfds, timeval* timeout) {
  return select(nfds, readfds, writefds, exceptfds, timeout);
}

VERBENA_EXPORT int rsocket(int, int, int) {
  refuse(__func__, Error{EOPNOTSUPP, "Verbena has no rsockets"});
  return -1;
}

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define NEEDS_AN_RSOCKET(type, name, ...) \
  VERBENA_EXPORT type name(int socket __VA_OPT__(, ) __VA_ARGS__) { return not_an_rsocket(#name, socket); }

NEEDS_AN_RSOCKET(int, rbind, const sockaddr*, socklen_t)
NEEDS_AN_RSOCKET(int, rlisten, int)
NEEDS_AN_RSOCKET(int, raccept, sockaddr*, socklen_t*)
NEEDS_AN_RSOCKET(int, rconnect, const sockaddr*, socklen_t)
NEEDS_AN_RSOCKET(int, rshutdown, int)
NEEDS_AN_RSOCKET(int, rclose)
NEEDS_AN_RSOCKET(ssize_t, rrecv, void*, size_t, int)
NEEDS_AN_RSOCKET(ssize_t, rrecvfrom, void*, size_t, int, sockaddr*, socklen_t*)
NEEDS_AN_RSOCKET(ssize_t, rrecvmsg, msghdr*, int)
NEEDS_AN_RSOCKET(ssize_t, rsend, const void*, size_t, int)
NEEDS_AN_RSOCKET(ssize_t, rsendto, const void*, size_t, int, const sockaddr*, socklen_t)
NEEDS_AN_RSOCKET(ssize_t, rsendmsg, const msghdr*, int)
NEEDS_AN_RSOCKET(ssize_t, rread, void*, size_t)
NEEDS_AN_RSOCKET(ssize_t, rreadv, const iovec*, int)
NEEDS_AN_RSOCKET(ssize_t, rwrite, const void*, size_t)
NEEDS_AN_RSOCKET(ssize_t, rwritev, const iovec*, int)
NEEDS_AN_RSOCKET(int, rgetpeername, sockaddr*, socklen_t*)
NEEDS_AN_RSOCKET(int, rgetsockname, sockaddr*, socklen_t*)
NEEDS_AN_RSOCKET(int, rsetsockopt, int, int, const void*, socklen_t)
NEEDS_AN_RSOCKET(int, rgetsockopt, int, int, void*, socklen_t*)
NEEDS_AN_RSOCKET(int, rfcntl, int, ...)
NEEDS_AN_RSOCKET(off_t, riomap, void*, size_t, int, int, off_t)
NEEDS_AN_RSOCKET(int, riounmap, void*, size_t)
NEEDS_AN_RSOCKET(size_t, riowrite, const void*, size_t, off_t, int)
