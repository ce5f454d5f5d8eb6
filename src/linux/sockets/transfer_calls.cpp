// The calls that read and write.
#include <sys/uio.h>

#include <climits>

#include "linux/sockets/inheritance.hpp"
#include "linux/stream/embedder.hpp"
#include "linux/stream/polling.hpp"
#include "os/linux/interposing.hpp"

using namespace verbena;

extern "C" [[noreturn]] void __chk_fail();

VERBENA_WRAP(ssize_t, read, (int fd, void* bytes, size_t size)) {
  return stream::read_bytes(fd, bytes, size, [&] { return VERBENA_NEXT(read)(fd, bytes, size); });
}
VERBENA_ALIAS(__read, read);

VERBENA_WRAP(ssize_t, readv, (int fd, const iovec* vector, int count)) {
  return stream::read_vector(fd, vector, count, 0, [&] { return VERBENA_NEXT(readv)(fd, vector, count); });
}

// At any offset but -1 these two fail on a socket.
VERBENA_WRAP(ssize_t, preadv2, (int fd, const iovec* vector, int count, off_t offset, int flags)) {
  const auto plain = [&] { return VERBENA_NEXT(preadv2)(fd, vector, count, offset, flags); };
  if (offset != -1) return plain();
  return stream::read_vector(fd, vector, count, (flags & RWF_NOWAIT) != 0 ? MSG_DONTWAIT : 0, plain);
}
VERBENA_ALIAS(preadv64v2, preadv2);

VERBENA_WRAP(ssize_t, pwritev2, (int fd, const iovec* vector, int count, off_t offset, int flags)) {
  const auto plain = [&] { return VERBENA_NEXT(pwritev2)(fd, vector, count, offset, flags); };
  if (offset != -1) return plain();
  return stream::send_vector(fd, vector, count, (flags & RWF_NOWAIT) != 0 ? MSG_DONTWAIT : 0, plain);
}
VERBENA_ALIAS(pwritev64v2, pwritev2);

VERBENA_WRAP(ssize_t, recv, (int fd, void* bytes, size_t size, int flags)) {
  return stream::receive_bytes(fd, bytes, size, flags, nullptr, nullptr,
                               [&] { return VERBENA_NEXT(recv)(fd, bytes, size, flags); });
}

VERBENA_WRAP(ssize_t, recvfrom, (int fd, void* bytes, size_t size, int flags, sockaddr* from, socklen_t* length)) {
  return stream::receive_bytes(fd, bytes, size, flags, from, length,
                               [&] { return VERBENA_NEXT(recvfrom)(fd, bytes, size, flags, from, length); });
}

VERBENA_WRAP(ssize_t, recvmsg, (int fd, msghdr* message, int flags)) {
  const ssize_t count =
      stream::receive_message(fd, message, flags, [&] { return VERBENA_NEXT(recvmsg)(fd, message, flags); });
  if (count >= 0 && message->msg_controllen != 0) sockets::inherit_rights(*message);
  return count;
}

ssize_t stream::embedder::recvmsg(int fd, msghdr* message, int flags) {
  return VERBENA_NEXT(recvmsg)(fd, message, flags);
}

VERBENA_WRAP(int, recvmmsg, (int fd, mmsghdr* messages, unsigned count, int flags, timespec* timeout)) {
  if (stream::Connection::find(fd) == nullptr || messages == nullptr || count == 0 || !stream::is_valid(timeout)) {
    const int received = VERBENA_NEXT(recvmmsg)(fd, messages, count, flags, timeout);
    for (int i = 0; i < received; ++i) sockets::inherit_rights(messages[i].msg_hdr);
    return received;
  }
  // Unlike the other calls, this one reports a reset before the bytes that came first.
  if (const int error = (flags & MSG_ERRQUEUE) == 0 ? stream::tcp::option(fd, SOL_SOCKET, SO_ERROR) : 0; error > 0) {
    return stream::libc_result(-error);
  }
  const stream::Timeout whole = stream::timeout_of(timeout);
  const os::Instant began = os::Clock::now();
  int received = 0;
  for (mmsghdr& each : std::span{messages, count}) {
    const int waiting = received != 0 && (flags & MSG_WAITFORONE) != 0 ? MSG_DONTWAIT : 0;
    const ssize_t size = wrapped_recvmsg(fd, &each.msg_hdr, (flags & ~MSG_WAITFORONE) | waiting);
    if (size < 0) return received != 0 ? received : -1;
    each.msg_len = size;
    ++received;
    if (!whole) continue;
    // As in the kernel, the time is looked at only after each message.
    *timeout = stream::to_timespec(*whole - (os::Clock::now() - began));
    if (timeout->tv_sec == 0 && timeout->tv_nsec == 0) break;
  }
  return received;
}

VERBENA_WRAP(ssize_t, __read_chk, (int fd, void* bytes, size_t size, size_t room)) {
  if (size > room) __chk_fail();
  return wrapped_read(fd, bytes, size);
}

VERBENA_WRAP(ssize_t, __recv_chk, (int fd, void* bytes, size_t size, size_t room, int flags)) {
  if (size > room) __chk_fail();
  return wrapped_recv(fd, bytes, size, flags);
}

VERBENA_WRAP(ssize_t, __recvfrom_chk,
             (int fd, void* bytes, size_t size, size_t room, int flags, sockaddr* from, socklen_t* length)) {
  if (size > room) __chk_fail();
  return wrapped_recvfrom(fd, bytes, size, flags, from, length);
}

VERBENA_WRAP(ssize_t, write, (int fd, const void* bytes, size_t size)) {
  return stream::send_bytes(fd, bytes, size, 0, [&] { return VERBENA_NEXT(write)(fd, bytes, size); });
}
VERBENA_ALIAS(__write, write);

VERBENA_WRAP(ssize_t, writev, (int fd, const iovec* vector, int count)) {
  return stream::send_vector(fd, vector, count, 0, [&] { return VERBENA_NEXT(writev)(fd, vector, count); });
}

VERBENA_WRAP(ssize_t, send, (int fd, const void* bytes, size_t size, int flags)) {
  return stream::send_bytes(fd, bytes, size, flags, [&] { return VERBENA_NEXT(send)(fd, bytes, size, flags); });
}
VERBENA_ALIAS(__send, send);

// A connected TCP socket ignores the address.
VERBENA_WRAP(ssize_t, sendto,
             (int fd, const void* bytes, size_t size, int flags, const sockaddr* to, socklen_t length)) {
  return stream::send_bytes(fd, bytes, size, flags,
                            [&] { return VERBENA_NEXT(sendto)(fd, bytes, size, flags, to, length); });
}

VERBENA_WRAP(ssize_t, sendmsg, (int fd, const msghdr* message, int flags)) {
  const auto plain = [&] { return VERBENA_NEXT(sendmsg)(fd, message, flags); };
  stream::Connection* connection = stream::Connection::find(fd);
  return connection != nullptr ? stream::send_message(*connection, fd, message, flags, plain)
                               : sockets::send_with_rights(message, plain);
}

ssize_t stream::embedder::sendmsg(int fd, const msghdr* message, int flags) {
  return VERBENA_NEXT(sendmsg)(fd, message, flags);
}

VERBENA_WRAP(int, sendmmsg, (int fd, mmsghdr* messages, unsigned count, int flags)) {
  const std::span all{messages, messages != nullptr ? std::min<unsigned>(count, IOV_MAX) : 0};
  const bool goes_one_by_one =
      stream::Connection::find(fd) != nullptr ||
      std::ranges::any_of(all, [](const mmsghdr& each) { return sockets::carries_connection(each.msg_hdr); });
  if (all.empty() || !goes_one_by_one) return VERBENA_NEXT(sendmmsg)(fd, messages, count, flags);
  int sent = 0;
  for (mmsghdr& each : all) {
    const ssize_t size = wrapped_sendmsg(fd, &each.msg_hdr, flags);
    if (size < 0) return sent != 0 ? sent : -1;
    each.msg_len = size;
    ++sent;
    if (each.msg_len < stream::Buffers{{each.msg_hdr.msg_iov, each.msg_hdr.msg_iovlen}}.left()) break;
  }
  return sent;
}
