#pragma once

#include <utility>

#include "base/descriptor_keeper.hpp"
#include "base/result.hpp"

namespace verbena::os {

// Owns a file descriptor. Closing it is no cancellation point.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(other.release()) {}
  Fd& operator=(Fd&& other) noexcept {
    reset(other.release());
    return *this;
  }
  ~Fd() { reset(); }

  // Takes what the system call `call` has just returned.
  static Result<Fd> adopt(int fd, const char* call);
  // For code that may run for the socket switch: makes the call, and puts its descriptor out of the program's way.
  template <class Function, class... Arguments>
  static Fd from(Function function, Arguments... arguments) {
    const Opening opening;
    return Fd{opening.keep(static_cast<int>(function(arguments...)))};
  }
  template <class Function, class... Arguments>
  static Result<Fd> make(const char* call, Function function, Arguments... arguments) {
    return adopt(from(function, arguments...).release(), call);
  }
  // Likewise, and adds O_CLOEXEC. It is no cancellation point.
  static Fd open(const char* path, int flags, int mode = 0);

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  int release() { return std::exchange(fd_, -1); }
  void reset(int fd = -1);

 private:
  int fd_ = -1;
};

// Opens the file behind `fd` anew; empty if that is not possible. O_PATH is the way to hold a file of the program's,
// because closing any other descriptor of it would drop the program's record locks.
Fd reopen(int fd, int flags);

}  // namespace verbena::os
