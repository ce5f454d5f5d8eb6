// Stream rsockets. Each is a TCP socket that moves to a queue pair as soon as both ends are there, on the same code as
// the switch, so either can be the other's peer.
#include <rdma/rsocket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "linux/stream/embedder.hpp"
#include "linux/stream/hand_over.hpp"
#include "linux/stream/polling.hpp"
#include "linux/stream/transfer.hpp"
#include "os/linux/interposing.hpp"
#include "report/c_boundary.hpp"

using namespace verbena;

const stream::embedder::Policy& stream::embedder::policy() {
  static constexpr Policy kAtOnce{.crosses_fabrics = true};
  return kAtOnce;
}

bool stream::embedder::load_verbs() { return true; }
void stream::embedder::close_devices() {}
bool stream::embedder::is_near_limit(int, std::size_t) { return false; }  // The program has asked for RDMA.

int stream::embedder::ppoll(pollfd* fds, nfds_t count, const timespec* timeout, const sigset_t* mask) {
  return ::ppoll(fds, count, timeout, mask);
}
ssize_t stream::embedder::sendmsg(int fd, const msghdr* message, int flags) { return ::sendmsg(fd, message, flags); }
ssize_t stream::embedder::recvmsg(int fd, msghdr* message, int flags) { return ::recvmsg(fd, message, flags); }

namespace {

int refuse_rsocket_call(const char* call, const Error& error) {
  refuse(call, error);
  return -1;
}

bool is_rsocket(const char* call, int socket) {
  if (stream::Table::at(socket) != nullptr) return true;
  refuse(call, Error{EBADF, "descriptor {} is no rsocket", socket});
  return false;
}

int followed_or_closed(const char* call, int fd, bool (*follow)(int)) {
  if (fd < 0 || follow(fd)) return fd;
  os::Fd{fd}.reset();
  return refuse_rsocket_call(call, Error{ENOMEM, "there is no room to follow descriptor {}", fd});
}

// The stream's queues have fixed sizes. As for SO_SNDBUF, a program may ask, and can read what it has got.
Result<int> rdma_option(int name) {
  switch (name) {
    case RDMA_SQSIZE: return stream::LinkResources::kSendDepth;
    case RDMA_RQSIZE: return stream::kReceiveDepth;
    case RDMA_INLINE: return 0;
    case RDMA_IOMAPSIZE:
    case RDMA_ROUTE: return Error{ENOTSUP, "rsockets have no riomap, and take their route from the address"};
    default: return Error{ENOPROTOOPT, "there is no option {} at level SOL_RDMA", name};
  }
}

Status check_room_for_int(const void* value, socklen_t length) {
  if (value != nullptr && length >= sizeof(int)) return {};
  return Error{EINVAL, "the option is an int, and {} bytes were given", value != nullptr ? length : 0};
}

int no_mapping(const char* call, int socket) {
  return is_rsocket(call, socket) ? refuse_rsocket_call(call, Error{ENOTSUP, "rsockets have no riomap"}) : -1;
}

}  // namespace

// By the system call, so that a switch in the same process does not follow the socket too.
VERBENA_EXPORT int rsocket(int domain, int type, int protocol) {
  if (!stream::tcp::is_tcp(domain, type, protocol)) {
    return refuse_rsocket_call(
        __func__,
        Error{ENOTSUP,
              "only SOCK_STREAM over AF_INET or AF_INET6 is supported, not type {} and protocol {} over family {}",
              type, protocol, domain});
  }
  stream::watch_forks();
  return followed_or_closed(__func__, static_cast<int>(syscall(SYS_socket, domain, type, protocol)),
                            stream::follow_new_socket);
}

VERBENA_EXPORT int rbind(int socket, const sockaddr* addr, socklen_t addrlen) {
  return is_rsocket(__func__, socket) ? bind(socket, addr, addrlen) : -1;
}

VERBENA_EXPORT int rlisten(int socket, int backlog) {
  const int result = is_rsocket(__func__, socket) ? listen(socket, backlog) : -1;
  if (result == 0) stream::follow_listen(socket);
  return result;
}

VERBENA_EXPORT int raccept(int socket, sockaddr* addr, socklen_t* addrlen) {
  const int fd = is_rsocket(__func__, socket) ? accept(socket, addr, addrlen) : -1;
  return followed_or_closed(__func__, fd, stream::follow_accepted);
}

VERBENA_EXPORT int rconnect(int socket, const sockaddr* addr, socklen_t addrlen) {
  if (!is_rsocket(__func__, socket)) return -1;
  return stream::connect(socket, addr, addrlen, [&] { return connect(socket, addr, addrlen); });
}

VERBENA_EXPORT int rshutdown(int socket, int how) {
  if (!is_rsocket(__func__, socket)) return -1;
  return stream::shut_down(socket, how, [&] { return shutdown(socket, how); });
}

VERBENA_EXPORT int rclose(int socket) {
  if (!is_rsocket(__func__, socket)) return -1;
  return stream::close(socket, [&] { return close(socket); });
}

VERBENA_EXPORT ssize_t rrecvfrom(int socket, void* buf, size_t len, int flags, sockaddr* src_addr, socklen_t* addrlen) {
  if (!is_rsocket(__func__, socket)) return -1;
  return stream::receive_bytes(socket, buf, len, flags, src_addr, addrlen,
                               [&] { return recvfrom(socket, buf, len, flags, src_addr, addrlen); });
}

VERBENA_EXPORT ssize_t rrecv(int socket, void* buf, size_t len, int flags) {
  return rrecvfrom(socket, buf, len, flags, nullptr, nullptr);
}

VERBENA_EXPORT ssize_t rrecvmsg(int socket, msghdr* msg, int flags) {
  if (!is_rsocket(__func__, socket)) return -1;
  return stream::receive_message(socket, msg, flags, [&] { return recvmsg(socket, msg, flags); });
}

VERBENA_EXPORT ssize_t rreadv(int socket, const iovec* iov, int iovcnt) {
  if (!is_rsocket(__func__, socket)) return -1;
  return stream::read_vector(socket, iov, iovcnt, 0, [&] { return readv(socket, iov, iovcnt); });
}

VERBENA_EXPORT ssize_t rread(int socket, void* buf, size_t count) {
  const iovec buffer{buf, count};
  return rreadv(socket, &buffer, 1);
}

// A peer that has gone is an error, and no signal.
VERBENA_EXPORT ssize_t rsendmsg(int socket, const msghdr* msg, int flags) {
  const int quietly = flags | MSG_NOSIGNAL;
  if (!is_rsocket(__func__, socket)) return -1;
  return stream::send_message(socket, msg, quietly, [&] { return sendmsg(socket, msg, quietly); });
}

VERBENA_EXPORT ssize_t rsend(int socket, const void* buf, size_t len, int flags) {
  iovec buffer{const_cast<void*>(buf), len};
  const msghdr message{.msg_iov = &buffer, .msg_iovlen = 1};
  return rsendmsg(socket, &message, flags);
}

VERBENA_EXPORT ssize_t rsendto(int socket, const void* buf, size_t len, int flags, const sockaddr*, socklen_t) {
  return rsend(socket, buf, len, flags);
}

VERBENA_EXPORT ssize_t rwrite(int socket, const void* buf, size_t count) { return rsend(socket, buf, count, 0); }

VERBENA_EXPORT ssize_t rwritev(int socket, const iovec* iov, int iovcnt) {
  const msghdr message{.msg_iov = const_cast<iovec*>(iov), .msg_iovlen = static_cast<std::size_t>(iovcnt)};
  return rsendmsg(socket, &message, 0);
}

VERBENA_EXPORT int rpoll(pollfd* fds, nfds_t nfds, int timeout) {
  return stream::poll(fds, nfds, stream::timeout_of(timeout), nullptr, [&] { return poll(fds, nfds, timeout); });
}

VERBENA_EXPORT int rselect(int nfds, fd_set* readfds, fd_set* writefds, fd_set* exceptfds, timeval* timeout) {
  return stream::select({stream::selectable_count(nfds), readfds, writefds, exceptfds}, timeout,
                        [&] { return select(nfds, readfds, writefds, exceptfds, timeout); });
}

VERBENA_EXPORT int rgetpeername(int socket, sockaddr* addr, socklen_t* addrlen) {
  return is_rsocket(__func__, socket) ? getpeername(socket, addr, addrlen) : -1;
}

VERBENA_EXPORT int rgetsockname(int socket, sockaddr* addr, socklen_t* addrlen) {
  return is_rsocket(__func__, socket) ? getsockname(socket, addr, addrlen) : -1;
}

VERBENA_EXPORT int rsetsockopt(int socket, int level, int optname, const void* optval, socklen_t optlen) {
  const auto check_rdma_option = [&]() -> Status {
    VERBENA_TRY(rdma_option(optname));
    return check_room_for_int(optval, optlen);
  };
  if (!is_rsocket(__func__, socket)) return -1;
  if (level == SOL_RDMA) return zero_or_minus_one("rsetsockopt", check_rdma_option);
  return stream::set_option(socket, level, optname, [&] { return setsockopt(socket, level, optname, optval, optlen); });
}

VERBENA_EXPORT int rgetsockopt(int socket, int level, int optname, void* optval, socklen_t* optlen) {
  const auto get_rdma_option = [&]() -> Status {
    VERBENA_TRY_LET(value, rdma_option(optname));
    VERBENA_TRY(check_room_for_int(optval, optlen != nullptr ? *optlen : 0));
    std::memcpy(optval, &value, *optlen = sizeof value);
    return {};
  };
  if (!is_rsocket(__func__, socket)) return -1;
  if (level == SOL_RDMA) return zero_or_minus_one("rgetsockopt", get_rdma_option);
  return stream::get_option(socket, level, optname, optval, optlen,
                            [&] { return getsockopt(socket, level, optname, optval, optlen); });
}

VERBENA_EXPORT int rfcntl(int socket, int cmd, ...) {
  VERBENA_VARIADIC_ARGUMENT(void*, argument, cmd, true);  // Whatever it is, as the C library takes it.
  if (!is_rsocket(__func__, socket)) return -1;
  return stream::control(socket, cmd, argument, [&] { return fcntl(socket, cmd, argument); });
}

VERBENA_EXPORT off_t riomap(int socket, void*, size_t, int, int, off_t) { return no_mapping(__func__, socket); }
VERBENA_EXPORT int riounmap(int socket, void*, size_t) { return no_mapping(__func__, socket); }
VERBENA_EXPORT size_t riowrite(int socket, const void*, size_t, off_t, int) { return no_mapping(__func__, socket); }
