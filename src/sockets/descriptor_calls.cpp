// The calls that make, copy, change and close descriptors.
#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <climits>
#include <cstdarg>
#include <cstdio>

#include "base/saved_errno.hpp"
#include "os/interposing.hpp"
#include "sockets/settings.hpp"
#include "stream/descriptors.hpp"

using namespace verbena;

VERBENA_WRAP(int, socket, (int domain, int type, int protocol)) {
  const int fd = VERBENA_NEXT(socket)(domain, type, protocol);
  if (fd >= 0 && sockets::is_on() && stream::tcp::is_tcp(domain, type, protocol)) stream::follow_new_socket(fd);
  return fd;
}

VERBENA_WRAP(int, listen, (int fd, int backlog)) {
  const int result = VERBENA_NEXT(listen)(fd, backlog);
  if (result == 0) stream::follow_listen(fd);
  return result;
}

static int followed_from(int listener, int fd) {
  if (fd >= 0 && stream::Table::find(listener) != nullptr) stream::follow_accepted(fd);
  return fd;
}

VERBENA_WRAP(int, accept, (int fd, sockaddr* peer, socklen_t* length)) {
  return followed_from(fd, VERBENA_NEXT(accept)(fd, peer, length));
}

VERBENA_WRAP(int, accept4, (int fd, sockaddr* peer, socklen_t* length, int flags)) {
  return followed_from(fd, VERBENA_NEXT(accept4)(fd, peer, length, flags));
}

VERBENA_WRAP(int, connect, (int fd, const sockaddr* peer, socklen_t length)) {
  return stream::connect(fd, peer, length, [&] { return VERBENA_NEXT(connect)(fd, peer, length); });
}

VERBENA_WRAP(int, shutdown, (int fd, int how)) {
  return stream::shut_down(fd, how, [&] { return VERBENA_NEXT(shutdown)(fd, how); });
}

VERBENA_WRAP(int, setsockopt, (int fd, int level, int name, const void* value, socklen_t length)) {
  return stream::set_option(fd, level, name, [&] { return VERBENA_NEXT(setsockopt)(fd, level, name, value, length); });
}

VERBENA_WRAP(int, dup, (int fd)) {
  return stream::duplicate(fd, -1, [&] { return VERBENA_NEXT(dup)(fd); });
}

VERBENA_WRAP(int, dup2, (int fd, int target)) {
  return stream::duplicate(fd, target, [&] { return VERBENA_NEXT(dup2)(fd, target); });
}

VERBENA_WRAP(int, dup3, (int fd, int target, int flags)) {
  const auto plain = [&] { return VERBENA_NEXT(dup3)(fd, target, flags); };
  return (flags & ~O_CLOEXEC) == 0 ? stream::duplicate(fd, target, plain) : plain();
}

// These two take their last argument as a pointer whatever it is, as the C library does.
VERBENA_WRAP(int, fcntl, (int fd, int command, ...)) {
  va_list rest;
  va_start(rest, command);
  void* const argument = va_arg(rest, void*);
  va_end(rest);
  return stream::control(fd, command, argument, [&] { return VERBENA_NEXT(fcntl)(fd, command, argument); });
}
VERBENA_ALIAS(fcntl64, fcntl);

VERBENA_WRAP(int, ioctl, (int fd, unsigned long request, ...)) {
  va_list rest;
  va_start(rest, request);
  void* const argument = va_arg(rest, void*);
  va_end(rest);
  const auto plain = [&] { return VERBENA_NEXT(ioctl)(fd, request, argument); };
  if (request == FIONBIO || request == FIOASYNC) return stream::set_status(fd, request == FIOASYNC, plain);
  return request == FIONREAD ? stream::count_unread(fd, static_cast<int*>(argument), plain) : plain();
}

VERBENA_WRAP(int, close, (int fd)) {
  return stream::close(fd, [&] { return VERBENA_NEXT(close)(fd); });
}

static void close_followed(unsigned first, unsigned last) {
  for (unsigned fd = first; fd <= last && fd < static_cast<unsigned>(stream::Table::limit()); ++fd) {
    if (stream::Table::find(static_cast<int>(fd)) != nullptr) wrapped_close(static_cast<int>(fd));
  }
}

VERBENA_WRAP(int, close_range, (unsigned first, unsigned last, int flags)) {
  if (VERBENA_NEXT(close_range) == nullptr) return errno = ENOSYS, -1;
  if ((flags & ~CLOSE_RANGE_UNSHARE) == 0) close_followed(first, last);
  return VERBENA_NEXT(close_range)(first, last, flags);
}

VERBENA_WRAP(void, closefrom, (int first)) {
  close_followed(std::max(first, 0), UINT_MAX);
  if (VERBENA_NEXT(closefrom) != nullptr) VERBENA_NEXT(closefrom)(first);
}

VERBENA_WRAP(int, fclose, (FILE * file)) {
  if (stream::Table::limit() != 0 && file != nullptr) {
    const SavedErrno saved_errno;
    stream::forget(fileno(file));
  }
  return VERBENA_NEXT(fclose)(file);
}
