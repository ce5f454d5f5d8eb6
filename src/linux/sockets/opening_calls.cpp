// The calls that open descriptors which the switch does not follow. Verbena's own must not make them run out of
// numbers.
#include <dirent.h>
#include <sys/socket.h>

#include <csignal>
#include <cstdio>

#include "linux/sockets/suspension.hpp"
#include "os/linux/interposing.hpp"

using namespace verbena;

namespace {

int number_of(int fd) { return fd; }
int number_of(FILE* file) { return file != nullptr ? fileno(file) : -1; }
int number_of(DIR* folder) { return folder != nullptr ? dirfd(folder) : -1; }

template <class Call>
auto opened_by(Call call) {
  decltype(call()) result{};
  sockets::open_for_program([&] { return number_of(result = call()); });
  return result;
}

template <class Call>
int pair_opened_by(const int* ends, Call call) {
  return opened_by([&] { return call() == 0 ? ends[1] : -1; }) >= 0 ? 0 : -1;
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses)
#define VERBENA_OPENS(type, name, parameters, arguments)            \
  VERBENA_WRAP(type, name, parameters) {                            \
    return opened_by([&] { return VERBENA_NEXT(name) arguments; }); \
  }
#define VERBENA_OPENS_WITH_MODE(name, parameters, arguments)                    \
  VERBENA_WRAP(int, name, parameters) {                                         \
    VERBENA_VARIADIC_ARGUMENT(mode_t, mode, flags, os::open_takes_mode(flags)); \
    return opened_by([&] { return VERBENA_NEXT(name) arguments; });             \
  }
// NOLINTEND(bugprone-macro-parentheses)

VERBENA_OPENS_WITH_MODE(open, (const char* path, int flags, ...), (path, flags, mode))
VERBENA_OPENS_WITH_MODE(openat, (int folder, const char* path, int flags, ...), (folder, path, flags, mode))
VERBENA_OPENS(int, __open_2, (const char* path, int flags), (path, flags))
VERBENA_OPENS(int, __openat_2, (int folder, const char* path, int flags), (folder, path, flags))
VERBENA_OPENS(int, creat, (const char* path, mode_t mode), (path, mode))
VERBENA_OPENS(FILE*, fopen, (const char* path, const char* mode), (path, mode))
VERBENA_OPENS(FILE*, tmpfile, (), ())
VERBENA_OPENS(DIR*, opendir, (const char* path), (path))
VERBENA_OPENS(int, eventfd, (unsigned count, int flags), (count, flags))
VERBENA_OPENS(int, timerfd_create, (int clock, int flags), (clock, flags))
VERBENA_OPENS(int, signalfd, (int fd, const sigset_t* signals, int flags), (fd, signals, flags))
VERBENA_OPENS(int, inotify_init1, (int flags), (flags))
VERBENA_OPENS(int, memfd_create, (const char* name, unsigned flags), (name, flags))
VERBENA_ALIAS(open64, open);
VERBENA_ALIAS(openat64, openat);
VERBENA_ALIAS(__open64_2, __open_2);
VERBENA_ALIAS(__openat64_2, __openat_2);
VERBENA_ALIAS(creat64, creat);
VERBENA_ALIAS(fopen64, fopen);
VERBENA_ALIAS(tmpfile64, tmpfile);

VERBENA_WRAP(int, pipe, (int* ends)) {
  return pair_opened_by(ends, [&] { return VERBENA_NEXT(pipe)(ends); });
}

VERBENA_WRAP(int, pipe2, (int* ends, int flags)) {
  return pair_opened_by(ends, [&] { return VERBENA_NEXT(pipe2)(ends, flags); });
}

VERBENA_WRAP(int, socketpair, (int domain, int type, int protocol, int* ends)) {
  return pair_opened_by(ends, [&] { return VERBENA_NEXT(socketpair)(domain, type, protocol, ends); });
}
