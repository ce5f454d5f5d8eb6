// The calls after which a socket is read or written where the switch cannot see it. The connection returns to TCP.
#include <aio.h>
#include <sys/syscall.h>

#include <cstdarg>
#include <cstdio>

#include "os/interposing.hpp"
#include "sockets/settings.hpp"
#include "stream/descriptors.hpp"
#include "stream/hand_over.hpp"

using namespace verbena;

struct io_uring;
struct io_uring_params;

VERBENA_WRAP(FILE*, fdopen, (int fd, const char* mode)) {
  stream::pin(fd, stream::Reason::stdio);
  return VERBENA_NEXT(fdopen)(fd, mode);
}

VERBENA_WRAP(int, vdprintf, (int fd, const char* format, va_list values)) {
  stream::pin(fd, stream::Reason::stdio);
  return VERBENA_NEXT(vdprintf)(fd, format, values);
}

VERBENA_WRAP(int, __vdprintf_chk, (int fd, int level, const char* format, va_list values)) {
  stream::pin(fd, stream::Reason::stdio);
  return VERBENA_NEXT(__vdprintf_chk)(fd, level, format, values);
}

VERBENA_WRAP(int, dprintf, (int fd, const char* format, ...)) {
  va_list values;
  va_start(values, format);
  const int result = wrapped_vdprintf(fd, format, values);
  va_end(values);
  return result;
}

VERBENA_WRAP(int, __dprintf_chk, (int fd, int level, const char* format, ...)) {
  va_list values;
  va_start(values, format);
  const int result = wrapped___vdprintf_chk(fd, level, format, values);
  va_end(values);
  return result;
}

VERBENA_WRAP(int, aio_read, (aiocb * request)) {
  stream::pin(request->aio_fildes, stream::Reason::call);
  return VERBENA_NEXT(aio_read)(request);
}
VERBENA_ALIAS(aio_read64, aio_read);

VERBENA_WRAP(int, aio_write, (aiocb * request)) {
  stream::pin(request->aio_fildes, stream::Reason::call);
  return VERBENA_NEXT(aio_write)(request);
}
VERBENA_ALIAS(aio_write64, aio_write);

VERBENA_WRAP(int, lio_listio, (int mode, aiocb* const* requests, int count, sigevent* notice)) {
  for (int i = 0; i < count; ++i) {
    if (requests[i] != nullptr) stream::pin(requests[i]->aio_fildes, stream::Reason::call);
  }
  return VERBENA_NEXT(lio_listio)(mode, requests, count, notice);
}
VERBENA_ALIAS(lio_listio64, lio_listio);

// Any descriptor may be given to a ring.
static void note_io_uring() {
  if (!sockets::is_on() || stream::this_thread().depth != 0) return;
  const stream::Guard guard;
  stream::pin_all(stream::Reason::io_uring);
}

// liburing may have been loaded after the switch, and for one module alone.
template <class Function>
static Function* in_liburing(Function* next, const char* name) {
  note_io_uring();
  void* library = next == nullptr ? dlopen("liburing.so.2", RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  return library != nullptr ? reinterpret_cast<Function*>(dlsym(library, name)) : next;
}

VERBENA_WRAP(int, io_uring_setup, (unsigned entries, io_uring_params* parameters)) {
  const auto next = in_liburing(VERBENA_NEXT(io_uring_setup), "io_uring_setup");
  return next != nullptr ? next(entries, parameters) : -ENOSYS;
}

VERBENA_WRAP(int, io_uring_queue_init, (unsigned entries, io_uring* ring, unsigned flags)) {
  const auto next = in_liburing(VERBENA_NEXT(io_uring_queue_init), "io_uring_queue_init");
  return next != nullptr ? next(entries, ring, flags) : -ENOSYS;
}

VERBENA_WRAP(int, io_uring_queue_init_params, (unsigned entries, io_uring* ring, io_uring_params* parameters)) {
  const auto next = in_liburing(VERBENA_NEXT(io_uring_queue_init_params), "io_uring_queue_init_params");
  return next != nullptr ? next(entries, ring, parameters) : -ENOSYS;
}

static void before_system_call(long number, const std::array<long, 6>& arguments) {
  const auto pin = [&](std::size_t place) { stream::pin(static_cast<int>(arguments[place]), stream::Reason::call); };
  switch (number) {
    case SYS_io_uring_setup: return note_io_uring();
    case SYS_close: return stream::forget(static_cast<int>(arguments[0]));
    case SYS_dup3: stream::forget(static_cast<int>(arguments[1])); return pin(0);
    case SYS_splice: pin(2); return pin(0);
    case SYS_sendfile: pin(1); return pin(0);
    case SYS_epoll_ctl: return pin(2);
    case SYS_dup:
    case SYS_read:
    case SYS_readv:
    case SYS_recvfrom:
    case SYS_recvmsg:
    case SYS_recvmmsg:
    case SYS_write:
    case SYS_writev:
    case SYS_sendto:
    case SYS_sendmsg:
    case SYS_sendmmsg:
    case SYS_shutdown: return pin(0);
    default: return;
  }
}

// It is also called on stacks that a sanitizer does not know, by the child that starts the agent.
VERBENA_WRAP(__attribute__((no_sanitize("address", "thread"))) long, syscall, (long number, ...)) {
  va_list rest;
  va_start(rest, number);
  std::array<long, 6> all;
  for (long& argument : all) argument = va_arg(rest, long);
  va_end(rest);
  before_system_call(number, all);
  return VERBENA_NEXT(syscall)(number, all[0], all[1], all[2], all[3], all[4], all[5]);
}
