// Every call that duplicates a descriptor, or closes many.
#pragma once

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>

#include "sockets/connection.hpp"

namespace verbena::test {

inline constexpr int kSpare = 700;

inline constexpr std::array<int (*)(int), 6> kCopiers{
    [](int fd) { return dup(fd); },
    [](int fd) { return dup2(fd, kSpare); },
    [](int fd) { return dup3(fd, kSpare + 1, O_CLOEXEC); },
    [](int fd) { return fcntl(fd, F_DUPFD, kSpare); },
    [](int fd) { return fcntl(fd, F_DUPFD_CLOEXEC, 0); },
    [](int fd) { return fcntl64(fd, F_DUPFD, kSpare); },
};

inline constexpr int kFirstSwept = 800;  // Above all that a test has open.

template <class Close>
void close_each_from(int first, Close close_one) {
  for (const int fd : open_descriptors()) {
    if (fd >= first) close_one(fd);
  }
}

inline constexpr std::array<void (*)(int), 5> kRangeClosers{
    [](int first) { close_each_from(first, close); },
    [](int first) { close_each_from(first, [](int fd) { syscall(SYS_close, fd); }); },
    [](int first) { closefrom(first); },
    [](int first) { must(close_range(first, UINT_MAX, 0)); },
    [](int first) { checked(syscall(SYS_close_range, first, UINT_MAX, 0)); },
};

// The numbers among which Verbena's descriptors lie, from the top down. It raises the soft limit to make them usable.
inline std::array<int, 48> highest_numbers() {
  rlimit limit{};
  must(getrlimit(RLIMIT_NOFILE, &limit));
  limit.rlim_cur = limit.rlim_max;
  must(setrlimit(RLIMIT_NOFILE, &limit));
  std::array<int, 48> numbers{};
  int next = static_cast<int>(std::min<rlim_t>(limit.rlim_max, 32768));
  for (int& number : numbers) number = --next;
  return numbers;
}

}  // namespace verbena::test
