#include "os/fd.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "base/atomic_set.hpp"
#include "base/saved_errno.hpp"
#include "os/cancellation.hpp"
#include "os/linux/descriptors.hpp"

namespace verbena::os {
namespace {

// Linux gives out no higher number unless fs.nr_open has been raised and a million others are open.
constexpr int kMostNumbers = 1 << 20;

// Uses no lock and no heap, so that it is consistent in a forked child and usable inside the program's allocator.
constinit AtomicSet<kMostNumbers> owned{};
constinit std::atomic<int> highest_owned{-1};

constexpr std::uint64_t kLimitOverSpares = 8;
constinit Permit::Count spares_taken{0};

bool is_countable(int fd) { return fd >= 0 && fd < kMostNumbers; }

}  // namespace

Result<Fd> adopt_fd(int fd, const char* call) {
  if (fd < 0) return Error::from_errno(call);
  return Fd{fd};
}

Fd open_fd(const char* path, int flags, int mode) {
  const NoCancellation no_cancellation;
  return fd_from(::open, path, flags | O_CLOEXEC, mode);
}

void Fd::keep_in_child() const {
  if (is_countable(fd_)) owned.erase(fd_);
}

int Fd::release() {
  keep_in_child();
  return std::exchange(fd_, -1);
}

void Fd::reset(int fd) {
  const int old = release();
  fd_ = fd;
  if (is_countable(fd)) {
    owned.insert(fd);
    for (int highest = highest_owned.load(); highest < fd && !highest_owned.compare_exchange_weak(highest, fd);) {
    }
  }
  if (old < 0) return;
  const NoCancellation no_cancellation;
  const SavedErrno saved_errno;
  if (descriptor_keeper() == nullptr || !descriptor_keeper()->close_if_kept(old)) close(old);
}

void close_descriptors_in_child() {
  for (int fd = 0; fd <= highest_owned.load(); ++fd) {
    if (owned.contains(fd)) Fd{fd}.reset();
  }
  spares_taken = 0;
}

std::uint64_t descriptor_limit() { return sysconf(_SC_OPEN_MAX); }

Permit take_spare_descriptor() { return Permit::take(spares_taken, descriptor_limit() / kLimitOverSpares); }

Result<Fd> duplicate(int fd) { return make_fd("fcntl", fcntl, fd, F_DUPFD_CLOEXEC, 0); }

Result<Fd> open_placeholder() {
  Fd file = open_fd("/dev/null", O_RDWR);
  if (!file) file = open_fd("/", O_PATH);  // A chroot may lack the device.
  if (!file) return Error::from_errno("open");
  file.keep_in_child();
  return file;
}

OpenFlags::OpenFlags(int flags) : creates((flags & O_CREAT) != 0), is_exclusive((flags & O_EXCL) != 0) {}

Fd reopen(int fd, int flags) { return open_fd(("/proc/thread-self/fd/" + std::to_string(fd)).c_str(), flags); }

}  // namespace verbena::os
