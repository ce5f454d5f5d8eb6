// The calls that make, copy, change and close descriptors.
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <cstdio>

#include "base/saved_errno.hpp"
#include "linux/sockets/own_descriptors.hpp"
#include "linux/sockets/settings.hpp"
#include "linux/sockets/suspension.hpp"
#include "linux/sockets/system_call.hpp"
#include "linux/stream/descriptors.hpp"
#include "os/cancellation.hpp"
#include "os/descriptor_keeper.hpp"
#include "os/linux/interposing.hpp"
#include "os/linux/newer_headers.hpp"
#include "os/linux/proc_file.hpp"
#include "report/c_boundary.hpp"

using namespace verbena;
namespace own = sockets::own_descriptors;

VERBENA_WRAP(int, socket, (int domain, int type, int protocol)) {
  const int fd = sockets::open_for_program([&] { return VERBENA_NEXT(socket)(domain, type, protocol); });
  if (fd >= 0 && sockets::is_on() && stream::tcp::is_tcp(domain, type, protocol)) stream::follow_new_socket(fd);
  return fd;
}

VERBENA_WRAP(int, listen, (int fd, int backlog)) {
  const int result = VERBENA_NEXT(listen)(fd, backlog);
  if (result == 0) stream::follow_listen(fd);
  return result;
}

static int accept_from(int listener, stream::Call call) {
  const int fd = sockets::open_for_program(call);
  if (fd >= 0 && stream::Table::find(listener) != nullptr) stream::follow_accepted(fd);
  return fd;
}

VERBENA_WRAP(int, accept, (int fd, sockaddr* peer, socklen_t* length)) {
  return accept_from(fd, [&] { return VERBENA_NEXT(accept)(fd, peer, length); });
}

VERBENA_WRAP(int, accept4, (int fd, sockaddr* peer, socklen_t* length, int flags)) {
  return accept_from(fd, [&] { return VERBENA_NEXT(accept4)(fd, peer, length, flags); });
}

VERBENA_WRAP(int, connect, (int fd, const sockaddr* peer, socklen_t length)) {
  return stream::connect(fd, peer, length, [&] { return VERBENA_NEXT(connect)(fd, peer, length); });
}
VERBENA_ALIAS(__connect, connect);

VERBENA_WRAP(int, shutdown, (int fd, int how)) {
  return stream::shut_down(fd, how, [&] { return VERBENA_NEXT(shutdown)(fd, how); });
}

VERBENA_WRAP(int, setsockopt, (int fd, int level, int name, const void* value, socklen_t length)) {
  return stream::set_option(fd, level, name, [&] { return VERBENA_NEXT(setsockopt)(fd, level, name, value, length); });
}

VERBENA_WRAP(int, getsockopt, (int fd, int level, int name, void* value, socklen_t* length)) {
  return stream::get_option(fd, level, name, value, length,
                            [&] { return VERBENA_NEXT(getsockopt)(fd, level, name, value, length); });
}

static int duplicate(int fd, stream::Call call) {
  sockets::note_uncounted_holder();
  return sockets::open_for_program([&] { return stream::duplicate(fd, -1, call); });
}

static int duplicate_onto(int fd, int target, stream::Call call) {
  if (stream::is_internal_call()) return call();
  sockets::note_uncounted_holder();
  for (bool is_taken = true; sockets::vacate(target); is_taken = true) {
    const auto unless_taken = [&] {
      const own::OpeningBarrier barrier;
      is_taken = own::contains(target);
      return is_taken ? -1 : call();
    };
    const int result = stream::duplicate(fd, target, unless_taken);
    if (!is_taken) return result;
  }
  return refuse("dup2", Error{EBUSY, "descriptor {} is Verbena's, and is in use", target}), -1;
}

VERBENA_WRAP(int, dup, (int fd)) {
  return duplicate(fd, [&] { return VERBENA_NEXT(dup)(fd); });
}

VERBENA_WRAP(int, dup2, (int fd, int target)) {
  return duplicate_onto(fd, target, [&] { return VERBENA_NEXT(dup2)(fd, target); });
}
VERBENA_ALIAS(__dup2, dup2);

VERBENA_WRAP(int, dup3, (int fd, int target, int flags)) {
  const auto plain = [&] { return VERBENA_NEXT(dup3)(fd, target, flags); };
  return (flags & ~O_CLOEXEC) == 0 ? duplicate_onto(fd, target, plain) : plain();
}

// These two take their last argument as a pointer whatever it is, as the C library does.
VERBENA_WRAP(int, fcntl, (int fd, int command, ...)) {
  VERBENA_VARIADIC_ARGUMENT(void*, argument, command, true);
  const auto plain = [&] { return VERBENA_NEXT(fcntl)(fd, command, argument); };
  return command == F_DUPFD || command == F_DUPFD_CLOEXEC ? duplicate(fd, plain)
                                                          : stream::control(fd, command, argument, plain);
}
VERBENA_ALIAS(__fcntl, fcntl);
VERBENA_ALIAS(fcntl64, fcntl);

VERBENA_WRAP(int, ioctl, (int fd, unsigned long request, ...)) {
  VERBENA_VARIADIC_ARGUMENT(void*, argument, request, true);
  const auto plain = [&] { return VERBENA_NEXT(ioctl)(fd, request, argument); };
  if (request == FIONBIO || request == FIOASYNC) return stream::set_status(fd, request == FIOASYNC, plain);
  return request == FIONREAD ? stream::count_unread(fd, static_cast<int*>(argument), plain) : plain();
}

VERBENA_WRAP(int, close, (int fd)) {
  const auto plain = [&] { return VERBENA_NEXT(close)(fd); };
  if (stream::is_internal_call()) return plain();
  if (own::contains(fd)) return errno = EBADF, -1;  // As far as the program knows, it is not open.
  if (stream::Table::at(fd) != nullptr) return stream::close(fd, plain);
  const own::OpeningBarrier barrier;
  return own::contains(fd) ? (errno = EBADF, -1) : plain();
}
VERBENA_ALIAS(__close, close);

int sockets::close(int fd) { return wrapped_close(fd); }

// By the system call, which an older C library has no function for.
int sockets::close_range(unsigned first, unsigned last, int flags) {
  const auto plain = [flags](unsigned from, unsigned to) {
    const HiddenFromSwitch hidden;
    return static_cast<int>(syscall(SYS_close_range, from, to, flags));
  };
  if (first <= last && (flags & CLOSE_RANGE_UNSHARE) != 0) before_unshare(CLONE_FILES);
  if (first > last || (flags & ~CLOSE_RANGE_UNSHARE) != 0) return plain(first, last);
  for (unsigned fd = first; fd <= last && fd < static_cast<unsigned>(stream::Table::limit()); ++fd) {
    if (stream::Table::find(static_cast<int>(fd)) != nullptr) wrapped_close(static_cast<int>(fd));
  }
  const own::OpeningBarrier barrier;
  for (int kept = 0; (kept = own::next(first)) >= 0 && static_cast<unsigned>(kept) <= last; first = kept + 1) {
    if (static_cast<unsigned>(kept) > first && plain(first, kept - 1) != 0) return -1;
  }
  return first <= last ? plain(first, last) : 0;
}

VERBENA_WRAP(int, close_range, (unsigned first, unsigned last, int flags)) {
  return sockets::close_range(first, last, flags);
}

// Without close_range in the kernel, the C library would close them one by one, by calls that the switch does not see.
VERBENA_WRAP(void, closefrom, (int first)) {
  const SavedErrno saved_errno;
  const os::NoCancellation no_cancellation;
  if (sockets::close_range(std::max(first, 0), UINT_MAX, 0) == 0) return;
  os::scan_descriptors([first](int fd) {
    if (fd >= first) wrapped_close(fd);
    return false;
  });
}

static void forget_descriptor_of(FILE* file) {
  if (stream::Table::limit() == 0 || file == nullptr) return;
  const SavedErrno saved_errno;
  stream::forget(fileno(file));
}

VERBENA_WRAP(int, fclose, (FILE * file)) {
  forget_descriptor_of(file);
  return VERBENA_NEXT(fclose)(file);
}
VERBENA_ALIAS(_IO_fclose, fclose);

VERBENA_WRAP(FILE*, freopen, (const char* path, const char* mode, FILE* file)) {
  forget_descriptor_of(file);
  return VERBENA_NEXT(freopen)(path, mode, file);
}
VERBENA_ALIAS(freopen64, freopen);
