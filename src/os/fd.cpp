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

Fd Fd::open(const char* path, int flags, int mode) {
  const NoCancellation no_cancellation;
  return from(::open, path, flags | O_CLOEXEC, mode);
}

void Fd::reset(int fd) {
  const int old = std::exchange(fd_, fd);
  if (old < 0) return;
  const NoCancellation no_cancellation;
  const SavedErrno saved_errno;
  if (descriptor_keeper() == nullptr || !descriptor_keeper()->close_if_kept(old)) close(old);
}

Fd reopen(int fd, int flags) { return Fd::open(("/proc/thread-self/fd/" + std::to_string(fd)).c_str(), flags); }

}  // namespace verbena::os
