// The calls after which a socket is read or written where the switch cannot see it. The connection returns to TCP.
#include <aio.h>
#include <sys/types.h>

#include <cstdarg>
#include <cstdio>

#include "linux/sockets/heirs.hpp"
#include "linux/stream/descriptors.hpp"
#include "os/linux/interposing.hpp"

using namespace verbena;

struct io_uring;
struct io_uring_params;

VERBENA_WRAP(FILE*, fdopen, (int fd, const char* mode)) {
  stream::pin(fd, stream::Reason::stdio);
  return VERBENA_NEXT(fdopen)(fd, mode);
}
VERBENA_ALIAS(_IO_fdopen, fdopen);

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

VERBENA_WRAP(void, backtrace_symbols_fd, (void* const* addresses, int count, int fd)) {
  stream::pin(fd, stream::Reason::call);
  VERBENA_NEXT(backtrace_symbols_fd)(addresses, count, fd);
}

VERBENA_WRAP(int, eventfd_read, (int fd, std::uint64_t* value)) {
  stream::pin(fd, stream::Reason::call);
  return VERBENA_NEXT(eventfd_read)(fd, value);
}

VERBENA_WRAP(int, eventfd_write, (int fd, std::uint64_t value)) {
  stream::pin(fd, stream::Reason::call);
  return VERBENA_NEXT(eventfd_write)(fd, value);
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

// liburing may have been loaded after the switch, and for one module alone.
template <class Function>
static Function* in_liburing(Function* next, const char* name) {
  sockets::pin_all(stream::Reason::io_uring);  // Any descriptor may be given to a ring.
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
