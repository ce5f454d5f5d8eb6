#pragma once

#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/fd.hpp"
#include "os/linux/descriptors.hpp"

namespace verbena::stream {

// A descriptor that is readable from ring() until silence(). Both need the guard, and neither is a cancellation point.
class Bell {
 public:
  Status open() {
    VERBENA_TRY_LET(made, os::make_fd("eventfd", eventfd, 0, EFD_CLOEXEC | EFD_NONBLOCK));
    fd_ = std::move(made);
    is_rung_ = false;
    return {};
  }
  void close() { fd_.reset(); }
  int fd() const { return fd_.get(); }
  bool is_rung() const { return is_rung_; }

  void ring() {
    const eventfd_t one = 1;
    if (!std::exchange(is_rung_, true)) syscall(SYS_write, fd(), &one, sizeof one);
  }
  void silence() {
    eventfd_t count = 0;
    if (std::exchange(is_rung_, false)) syscall(SYS_read, fd(), &count, sizeof count);
  }

 private:
  os::Fd fd_;
  bool is_rung_ = false;
};

}  // namespace verbena::stream
