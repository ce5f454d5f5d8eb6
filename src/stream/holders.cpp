#include "stream/holders.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <atomic>

namespace verbena::stream::holders {
namespace {

// A process's lock on the first byte is its own. The others belong to the socket, and so outlast whoever set them.
enum Byte : off_t { kJoined, kPromised, kUncounted, kRejoining, kBytes };

// Shared by all processes of one line of forks.
std::atomic<int>* unjoined_children = nullptr;
bool has_uncounted_children = false;

bool set_lock(int fd, Byte byte, short type) {
  struct flock lock {
    .l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1
  };
  return fcntl(fd, byte == kJoined ? F_SETLK : F_OFD_SETLK, &lock) == 0;
}

// Sees every lock but this process's own. Where locks do not work, all is taken to be locked.
bool is_locked_elsewhere(int fd, Byte first, off_t count) {
  struct flock lock {
    .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = first, .l_len = count
  };
  return fcntl(fd, F_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

}  // namespace

void join(int fd) {
  if (!set_lock(fd, kJoined, F_RDLCK)) lose_count(fd);
}

void before_closing_twin(int fd) { set_lock(fd, kRejoining, F_RDLCK); }

void after_closing_twin(int fd) {
  join(fd);
  set_lock(fd, kRejoining, F_UNLCK);
}

void promise(int fd) { set_lock(fd, is_locked_elsewhere(fd, kPromised, 1) ? kUncounted : kPromised, F_RDLCK); }

bool withdraw_promise(int fd) { return is_locked_elsewhere(fd, kPromised, 1) && set_lock(fd, kPromised, F_UNLCK); }

void lose_count(int fd) { set_lock(fd, kUncounted, F_RDLCK); }

void expect_child() {
  if (unjoined_children == nullptr) {
    void* page = mmap(nullptr, sizeof *unjoined_children, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED) {
      has_uncounted_children = true;
      return;
    }
    unjoined_children = static_cast<std::atomic<int>*>(page);
  }
  ++*unjoined_children;
}

void child_has_joined() {
  if (unjoined_children != nullptr) --*unjoined_children;
}

bool is_only_holder(int fd) {
  const bool awaits_child = has_uncounted_children || (unjoined_children != nullptr && *unjoined_children != 0);
  return !awaits_child && !is_locked_elsewhere(fd, kJoined, kBytes);
}

}  // namespace verbena::stream::holders
