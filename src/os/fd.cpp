#include "os/fd.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "base/c_boundary.hpp"
#include "base/saved_errno.hpp"

namespace verbena::os {

Result<Fd> Fd::adopt(int fd, const char* call) {
  if (fd < 0) return Error::from_errno(call);
  return Fd{fd};
}

void Fd::reset(int fd) {
  const int old = std::exchange(fd_, fd);
  if (old < 0) return;
  const NoCancellation no_cancellation;
  const SavedErrno saved_errno;
  close(old);
}

Fd reopen(int fd, int flags) {
  const NoCancellation no_cancellation;
  return Fd{open(("/proc/thread-self/fd/" + std::to_string(fd)).c_str(), flags | O_CLOEXEC)};
}

}  // namespace verbena::os
