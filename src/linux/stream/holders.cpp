#include "linux/stream/holders.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <atomic>
#include <optional>

namespace verbena::stream::holders {
namespace {

// The first four stand for a user.
enum Byte : off_t { kJoined, kPromised, kUncounted, kRejoining, kClaimed, kStandsBy, kUnsound };

// The other locks belong to the socket, and so outlast whoever set them.
bool is_process_lock(Byte byte) { return byte == kJoined || byte == kClaimed || byte == kStandsBy; }

// Shared by all processes of one line of forks.
std::atomic<int>* unjoined_children = nullptr;
bool has_uncounted_children = false;
constexpr int kCountIsLost = 1 << 30;

bool set_lock(int fd, Byte byte, bool is_locked) {
  struct flock lock {
    .l_type = static_cast<short>(is_locked ? F_RDLCK : F_UNLCK), .l_whence = SEEK_SET, .l_start = byte, .l_len = 1
  };
  return fcntl(fd, is_process_lock(byte) ? F_SETLK : F_OFD_SETLK, &lock) == 0;
}

// Sees every lock but this process's own. Empty where locks do not work.
std::optional<bool> find_lock(int fd, Byte first, off_t count) {
  struct flock lock {
    .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = first, .l_len = count
  };
  return fcntl(fd, F_GETLK, &lock) == 0 ? std::optional{lock.l_type != F_UNLCK} : std::nullopt;
}

bool is_locked_elsewhere(int fd, Byte first, off_t count) { return find_lock(fd, first, count).value_or(true); }
bool is_known_to_be_locked(int fd, Byte first, off_t count) { return find_lock(fd, first, count).value_or(false); }

}  // namespace

void join(int fd) {
  if (!set_lock(fd, kJoined, true)) lose_count(fd);
}

void stand_by(int fd) {
  if (set_lock(fd, kStandsBy, true)) set_lock(fd, kJoined, false);
}

bool has_bystander(int fd) { return is_locked_elsewhere(fd, kStandsBy, 1); }

void set_claim(int fd, bool is_claimed) { set_lock(fd, kClaimed, is_claimed); }
bool is_claimed(int fd) { return is_known_to_be_locked(fd, kRejoining, 2); }

void set_unsound(int fd, bool is_unsound) { set_lock(fd, kUnsound, is_unsound); }
bool is_unsound(int fd) { return is_known_to_be_locked(fd, kUnsound, 1); }

void set_rejoining(int fd, bool is_rejoining) { set_lock(fd, kRejoining, is_rejoining); }

void promise(int fd) { set_lock(fd, is_locked_elsewhere(fd, kPromised, 1) ? kUncounted : kPromised, true); }

bool withdraw_promise(int fd) { return is_locked_elsewhere(fd, kPromised, 1) && set_lock(fd, kPromised, false); }

void lose_count(int fd) { set_lock(fd, kUncounted, true); }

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

void lose_count_of_children() {
  if (unjoined_children != nullptr) unjoined_children->fetch_or(kCountIsLost);
}

bool is_only_user(int fd) {
  const bool awaits_child = has_uncounted_children || (unjoined_children != nullptr && *unjoined_children != 0);
  return !awaits_child && !is_locked_elsewhere(fd, kJoined, kClaimed);
}

}  // namespace verbena::stream::holders
