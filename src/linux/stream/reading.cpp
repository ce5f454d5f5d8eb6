#include <pthread.h>

#include "linux/stream/engine.hpp"
#include "linux/stream/host.hpp"
#include "linux/stream/transfer.hpp"
#include "linux/stream/transfer_steps.hpp"

namespace verbena::stream {
namespace {

// The kernel would check a read's buffers only once it had bytes for them, and these may be its own to drop.
ssize_t refusal_of(const msghdr* message) {
  if (message != nullptr && message->msg_iovlen > IOV_MAX) return -EMSGSIZE;
  return is_well_formed(message, false) || message == nullptr || message->msg_iov == nullptr ? -EFAULT : -EINVAL;
}

// With MSG_WAITALL, a peek shows nothing until it can show all, or no more will come.
bool peek_is_short(Connection& connection, std::size_t wanted) {
  return connection.stream->available() < wanted && (connection.readiness(POLLRDHUP) & tcp::kHungUp) == 0;
}

// Empty if the rest is for the kernel to read. That call is then counted already.
std::optional<ssize_t> read_from_stream(Connection& connection, CallDescriptor& fd, Buffers& into, int flags,
                                        std::size_t& done, std::optional<KernelCall>& kernel_call) {
  Guard guard;
  if (!fd.is_open()) return -EBADF;
  begin_to_use(connection);
  Wait wait{guard, connection.stream ? connection.stream->receive_timeout : Timeout{}};
  const bool wants_all = (flags & MSG_WAITALL) != 0, peeks = (flags & MSG_PEEK) != 0;
  ssize_t end = 0;
  if (connection.stream && connection.stream->in.in_ring() < into.left()) Engine::current()->poll();
  while (Stream* stream = connection.stream.get()) {
    connection.invite_if_possible();
    const bool blocks = !stream->is_nonblocking && (flags & MSG_DONTWAIT) == 0 && end == 0;
    ssize_t last = -EAGAIN;
    if (into.left() == 0) {
      if ((connection.readiness(POLLIN) & POLLIN) != 0) return 0;
    } else if (done != 0 && stream->available() == 0 && (connection.readiness(POLLIN) & tcp::kHungUp) != 0) {
      return 0;  // An error is kept for the next call.
    } else if (!(blocks && wants_all && peeks && peek_is_short(connection, into.left()))) {
      last = stream->read(into, flags);
    }
    if (stream->is_cut_off()) Engine::current()->adapter().mark(stream->link);
    if (last > 0) done += last;
    if (last > 0 ? !wants_all || peeks || into.left() == 0 : last != -EAGAIN) return last;
    if (end != 0) return end;
    if (blocks) {
      if (last < 0) end = fd.await(wait, done != 0);
      if (end != 0 && !fd.is_open()) return end;
    } else if (done != 0 || !Engine::current()->gather_if_due(os::Clock::now())) {
      return -EAGAIN;
    }
  }
  if (const ssize_t count = connection.read_remainder(into, flags)) {
    done += std::max<ssize_t>(count, 0);
    return count;
  }
  if (end != 0) return end;
  kernel_call.emplace(connection.kernel_readers);
  return std::nullopt;
}

// The rest of a read that waits for all, after the connection has returned to TCP in the middle of it.
std::size_t read_rest_from_kernel(int fd, Buffers& into, int flags) {
  std::size_t done = 0;
  while (into.left() != 0) {
    Buffers::Window room;
    const std::span<iovec> part = into.window(room, into.left());
    msghdr message{.msg_iov = part.data(), .msg_iovlen = part.size()};
    const std::size_t count = std::max<ssize_t>(host::recvmsg(fd, &message, flags), 0);
    done += count;
    if (count != Buffers{part}.left()) break;
    into.skip(count);
  }
  return done;
}

ssize_t counted_read(Connection& connection, int flags, PlainCall plain, std::optional<KernelCall>& call) {
  const ssize_t count = plain();
  call.reset();
  if (count > 0 && (flags & MSG_PEEK) == 0) connection.count_kernel_call(connection.traffic.tcp_received, count);
  return count;
}

// What looks like the end of the stream may be a reset, whose error the switch has taken.
ssize_t unless_reset(Connection& connection, int fd, ssize_t count) {
  const int error = count == 0 ? connection.take_error(fd) : 0;
  return error == 0 ? count : result_of(0, -error);
}

ssize_t receive_diverted(Connection& connection, int given_fd, msghdr* message, int flags, PlainCall plain) {
  if (!is_well_formed(message, (flags & MSG_TRUNC) == 0)) return result_of(0, refusal_of(message));
  pthread_testcancel();
  Buffers into{{message->msg_iov, message->msg_iovlen}};
  std::size_t done = 0;
  CallDescriptor fd{connection, given_fd};
  std::optional<KernelCall> call;
  std::optional<ssize_t> last = read_from_stream(connection, fd, into, flags, done, call);
  if (!last && done == 0) {
    const auto read = [&] { return fd.is_as_given() ? plain() : host::recvmsg(fd.get(), message, flags); };
    const ssize_t count = counted_read(connection, flags, read, call);
    if (count > 0 || !connection.is_diverted) return count;
    const Guard guard;  // The peer may have died during that call, with bytes that it had yet to send again.
    done = std::max<ssize_t>(connection.read_remainder(into, flags), 0);
    if (done == 0) return count;
    last = 0;
  }
  if (!last) {
    const std::size_t rest = read_rest_from_kernel(fd.get(), into, flags);
    connection.traffic.tcp_received += rest;
    done += rest;
  }
  const ssize_t result = result_of(done, last.value_or(0));
  if (result < 0) return result;
  if (message->msg_name != nullptr) message->msg_namelen = 0;
  message->msg_controllen = 0;
  message->msg_flags = 0;
  return result;
}

}  // namespace

std::optional<ssize_t> read_in_kernel(Connection& connection, int fd, int flags, PlainCall plain) {
  std::optional<KernelCall> call;
  if (!enter_kernel(connection, connection.kernel_readers, call)) return std::nullopt;
  return unless_reset(connection, fd, counted_read(connection, flags, plain, call));
}

ssize_t receive_message(Connection& connection, int fd, msghdr* message, int flags, PlainCall plain) {
  if ((flags & (MSG_OOB | MSG_ERRQUEUE)) != 0) return plain();
  if (const auto count = read_in_kernel(connection, fd, flags, plain)) return *count;
  return unless_reset(connection, fd, receive_diverted(connection, fd, message, flags, plain));
}

ssize_t read_vector(int fd, const iovec* vector, int count, int flags, PlainCall plain) {
  if (Connection::find(fd) == nullptr) return plain();
  msghdr message{.msg_iov = const_cast<iovec*>(vector), .msg_iovlen = static_cast<std::size_t>(count)};
  if (count < 0 || count > IOV_MAX) return plain();
  const bool has_no_room = is_well_formed(&message, false) && Buffers{{vector, message.msg_iovlen}}.left() == 0;
  return has_no_room ? plain() : receive_message(fd, &message, flags, plain);
}

ssize_t receive_bytes(int fd, void* bytes, std::size_t size, int flags, sockaddr* from, socklen_t* from_length,
                      PlainCall plain) {
  iovec buffer{bytes, size};
  msghdr message{.msg_name = from, .msg_namelen = 1, .msg_iov = &buffer, .msg_iovlen = 1};
  const ssize_t count = receive_message(fd, &message, flags, plain);
  if (message.msg_namelen == 0 && from_length != nullptr) *from_length = 0;
  return count;
}

}  // namespace verbena::stream
