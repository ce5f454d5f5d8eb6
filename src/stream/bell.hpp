#pragma once

#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "stream/own_descriptor.hpp"

namespace verbena::stream {

// A descriptor that is readable from ring() until silence(). Neither is a cancellation point.
class Bell {
 public:
  Status open() {
    VERBENA_TRY_LET(made, own_descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd"));
    fd_ = std::move(made);
    return {};
  }
  void close() { fd_.reset(); }
  int fd() const { return fd_.get(); }

  void ring() const {
    const eventfd_t one = 1;
    syscall(SYS_write, fd(), &one, sizeof one);
  }
  void silence() const {
    eventfd_t count = 0;
    syscall(SYS_read, fd(), &count, sizeof count);
  }

 private:
  os::Fd fd_;
};

}  // namespace verbena::stream
