// Ownership of what the system hands out for a file, a socket or an event: a descriptor, or a handle on Windows.
#pragma once

#include <utility>

#include "base/permit.hpp"
#include "base/result.hpp"

namespace verbena::os {

// Closing it is no cancellation point, and keeps errno.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) { reset(fd); }
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Fd& operator=(Fd&& other) noexcept {
    const Fd replaced{std::move(*this)};
    fd_ = std::exchange(other.fd_, -1);
    return *this;
  }
  ~Fd() { reset(); }

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  int release();
  void reset(int fd = -1);
  // For a descriptor that the program knows of: close_descriptors_in_child leaves it open.
  void keep_in_child() const;

 private:
  int fd_ = -1;
};

// For a forked child. Closes every descriptor that an Fd of this library owns, since peers use those to tell whether
// the parent lives. None of those Fds may be used or destroyed afterwards.
void close_descriptors_in_child();

// How many descriptors the process may have.
std::uint64_t descriptor_limit();

// The right to keep a descriptor that only buys speed. Together those take a small share of the program's limit.
Permit take_spare_descriptor();

Result<Fd> duplicate(int fd);
// A descriptor with nothing behind it, which a program can duplicate or set flags on.
Result<Fd> open_placeholder();

// What the flags of open() ask for. ibv_open_xrcd takes them.
struct OpenFlags {
  explicit OpenFlags(int flags);

  bool creates;
  bool is_exclusive;
};

}  // namespace verbena::os
