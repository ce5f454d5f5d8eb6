// The calls after which a socket is read or written where the switch cannot see it. The connection returns to TCP.
#include <aio.h>

#include <cstdio>

#include "linux/sockets/inheritance.hpp"
#include "os/linux/interposing.hpp"

using namespace verbena;

struct io_uring;
struct io_uring_params;

// NOLINTBEGIN(bugprone-macro-parentheses)
#define VERBENA_UNFOLLOWED(type, name, parameters, arguments, socket, why) \
  VERBENA_WRAP(type, name, parameters) {                                   \
    stream::keep_on_tcp(socket, stream::Reason::why);                      \
    return VERBENA_NEXT(name) arguments;                                   \
  }
#define VERBENA_MAKES_IO_URING(name, parameters, arguments)   \
  VERBENA_WRAP(int, name, parameters) {                       \
    const auto next = in_liburing(VERBENA_NEXT(name), #name); \
    return next != nullptr ? next arguments : -ENOSYS;        \
  }
// NOLINTEND(bugprone-macro-parentheses)

VERBENA_UNFOLLOWED(FILE*, fdopen, (int fd, const char* mode), (fd, mode), fd, stdio)
VERBENA_UNFOLLOWED(int, vdprintf, (int fd, const char* format, va_list values), (fd, format, values), fd, stdio)
VERBENA_UNFOLLOWED(int, __vdprintf_chk, (int fd, int level, const char* format, va_list values),
                   (fd, level, format, values), fd, stdio)
VERBENA_UNFOLLOWED(void, backtrace_symbols_fd, (void* const* frames, int count, int fd), (frames, count, fd), fd, call)
VERBENA_UNFOLLOWED(int, eventfd_read, (int fd, std::uint64_t* value), (fd, value), fd, call)
VERBENA_UNFOLLOWED(int, eventfd_write, (int fd, std::uint64_t value), (fd, value), fd, call)
VERBENA_UNFOLLOWED(int, aio_read, (aiocb * request), (request), request->aio_fildes, call)
VERBENA_UNFOLLOWED(int, aio_write, (aiocb * request), (request), request->aio_fildes, call)
VERBENA_ALIAS(_IO_fdopen, fdopen);
VERBENA_ALIAS(aio_read64, aio_read);
VERBENA_ALIAS(aio_write64, aio_write);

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

VERBENA_WRAP(int, lio_listio, (int mode, aiocb* const* requests, int count, sigevent* notice)) {
  for (int i = 0; i < count; ++i) {
    if (requests[i] != nullptr) stream::keep_on_tcp(requests[i]->aio_fildes, stream::Reason::call);
  }
  return VERBENA_NEXT(lio_listio)(mode, requests, count, notice);
}
VERBENA_ALIAS(lio_listio64, lio_listio);

// liburing may have been loaded after the switch, and for one module alone.
template <class Function>
static Function* in_liburing(Function* next, const char* name) {
  sockets::keep_all_on_tcp(stream::Reason::io_uring);  // Any descriptor may be given to a ring.
  void* library = next == nullptr ? dlopen("liburing.so.2", RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  return library != nullptr ? reinterpret_cast<Function*>(dlsym(library, name)) : next;
}

VERBENA_MAKES_IO_URING(io_uring_setup, (unsigned entries, io_uring_params* parameters), (entries, parameters))
VERBENA_MAKES_IO_URING(io_uring_queue_init, (unsigned entries, io_uring* ring, unsigned flags), (entries, ring, flags))
VERBENA_MAKES_IO_URING(io_uring_queue_init_params, (unsigned entries, io_uring* ring, io_uring_params* parameters),
                       (entries, ring, parameters))
