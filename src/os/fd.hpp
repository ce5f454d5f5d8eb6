// Ownership of what the system hands out for a file, a socket or an event: a descriptor, or a handle on Windows.
#pragma once

#include <utility>

#include "base/result.hpp"

namespace verbena::os {

// Closing it is no cancellation point, and keeps errno.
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

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  int release() { return std::exchange(fd_, -1); }
  void reset(int fd = -1);

 private:
  int fd_ = -1;
};

Result<Fd> duplicate(int fd);
// One that stands for nothing, for a program to duplicate or set flags on.
Result<Fd> open_placeholder();

// What the flags of open() ask for. ibv_open_xrcd takes them.
struct OpenFlags {
  explicit OpenFlags(int flags);

  bool creates;
  bool is_exclusive;
};

}  // namespace verbena::os
