#include "os/fd.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "base/saved_errno.hpp"
#include "os/cancellation.hpp"
#include "os/linux/descriptors.hpp"

namespace verbena::os {

Result<Fd> adopt_fd(int fd, const char* call) {
  if (fd < 0) return Error::from_errno(call);
  return Fd{fd};
}

Fd open_fd(const char* path, int flags, int mode) {
  const NoCancellation no_cancellation;
  return fd_from(::open, path, flags | O_CLOEXEC, mode);
}

void Fd::reset(int fd) {
  const int old = std::exchange(fd_, fd);
  if (old < 0) return;
  const NoCancellation no_cancellation;
  const SavedErrno saved_errno;
  if (descriptor_keeper() == nullptr || !descriptor_keeper()->close_if_kept(old)) close(old);
}

Result<Fd> duplicate(int fd) { return make_fd("fcntl", fcntl, fd, F_DUPFD_CLOEXEC, 0); }

Result<Fd> open_placeholder() {
  Fd file = open_fd("/dev/null", O_RDWR);
  return adopt_fd((file ? std::move(file) : open_fd("/", O_PATH)).release(), "open");  // A chroot may lack the device.
}

OpenFlags::OpenFlags(int flags) : creates((flags & O_CREAT) != 0), is_exclusive((flags & O_EXCL) != 0) {}

Fd reopen(int fd, int flags) { return open_fd(("/proc/thread-self/fd/" + std::to_string(fd)).c_str(), flags); }

}  // namespace verbena::os
