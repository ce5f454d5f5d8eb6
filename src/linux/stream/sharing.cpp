#include "linux/stream/sharing.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <utility>

#include "linux/stream/tcp.hpp"
#include "os/backoff.hpp"
#include "os/shared_file.hpp"

namespace verbena::stream {
namespace {

// Watching for other users takes a timer, which an idle connection should not keep running.
constexpr auto kLongestIdleClaim = std::chrono::seconds{1};

// The bytes of the socket that are locked. Each of the first four stands for a user.
enum Byte : off_t { kActive, kInTransit, kUncounted, kRelocking, kClaimed, kPassive, kInconsistent };

// The others are open file description locks, and so outlive the process that took them.
bool is_process_lock(Byte byte) { return byte == kActive || byte == kClaimed || byte == kPassive; }

// In memory that all processes related by fork share.
std::atomic<int>* unjoined_children = nullptr;
bool has_uncounted_children = false;
constexpr int kCountIsLost = 1 << 30;

bool set_lock(int fd, Byte byte, bool is_set) {
  struct flock lock {
    .l_type = static_cast<short>(is_set ? F_RDLCK : F_UNLCK), .l_whence = SEEK_SET, .l_start = byte, .l_len = 1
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

bool is_locked_elsewhere(int fd, Byte first, off_t count = 1) { return find_lock(fd, first, count).value_or(true); }
bool is_known_to_be_locked(int fd, Byte first, off_t count = 1) { return find_lock(fd, first, count).value_or(false); }

}  // namespace

bool Sharing::is_only_user() const {
  const bool awaits_child = has_uncounted_children || (unjoined_children != nullptr && *unjoined_children != 0);
  return !awaits_child && !is_locked_elsewhere(fd_, kActive, kClaimed);
}

void Sharing::join() {
  if (is_shared()) return;
  state_.inode = os::FileId::of(fd_).value_or(os::FileId{}).inode;
  take_locks(fd_);
}

void Sharing::take_locks(int fd) const {
  if (!is_passive && !set_lock(fd, kActive, true)) set_lock(fd, kUncounted, true);
  if (is_passive && set_lock(fd, kPassive, true)) set_lock(fd, kActive, false);
  if (has_claim()) set_lock(fd, kClaimed, true);
}

void Sharing::set_relocking(int fd, bool is_relocking) { set_lock(fd, kRelocking, is_relocking); }

// This locks kActive and then tests kClaimed, and claim() does the reverse. So at least one of them sees the other.
void Sharing::activate(FunctionRef<void()> while_waiting) const {
  if (!set_lock(fd_, kActive, true)) lose_count();
  for (os::Backoff backoff; is_known_to_be_locked(fd_, kRelocking, 2); backoff.pause()) while_waiting();
  if (!is_known_to_be_locked(fd_, kInconsistent)) return;
  tcp::reset(fd_,
             Error{ECONNRESET, "another process had it on RDMA, and could not leave its unread bytes to the kernel"});
  set_inconsistent(false);
}

bool Sharing::claim() {
  if (!is_shared()) return true;
  set_lock(fd_, kClaimed, true);
  const bool is_alone = is_only_user();
  state_.has_claim = is_alone && is_locked_elsewhere(fd_, kPassive);
  if (!has_claim()) set_lock(fd_, kClaimed, false);
  state_.last_traffic = os::Clock::now();
  return is_alone;
}

bool Sharing::should_release_claim(std::uint64_t carried, os::Instant now) {
  if (!has_claim()) return false;
  if (std::exchange(state_.carried, carried) != carried) state_.last_traffic = now;
  return now - state_.last_traffic > kLongestIdleClaim || !is_only_user();
}

void Sharing::release_claim(bool is_inconsistent) {
  if (!std::exchange(state_.has_claim, false)) return;
  set_inconsistent(is_inconsistent);
  set_lock(fd_, kClaimed, false);
}

void Sharing::set_inconsistent(bool is_inconsistent) const {
  if (is_shared()) set_lock(fd_, kInconsistent, is_inconsistent);
}

// One lock cannot count two transfers.
void Sharing::begin_transfer() {
  join();
  state_.has_foreign_holder = true;
  set_lock(fd_, is_locked_elsewhere(fd_, kInTransit) ? kUncounted : kInTransit, true);
}

bool Sharing::end_transfer() const { return is_locked_elsewhere(fd_, kInTransit) && set_lock(fd_, kInTransit, false); }

// A sender without the switch announces no transfer, and then nothing tells who else holds the socket.
void Sharing::inherit(bool is_foreign) {
  state_.has_foreign_holder = is_foreign;
  join();
  if (!end_transfer()) lose_count();
}

void Sharing::lose_count() const { set_lock(fd_, kUncounted, true); }

void Sharing::expect_child() {
  if (unjoined_children == nullptr) {
    void* page = mmap(nullptr, sizeof *unjoined_children, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (page != MAP_FAILED) unjoined_children = static_cast<std::atomic<int>*>(page);
  }
  if (unjoined_children == nullptr) has_uncounted_children = true;
  if (unjoined_children != nullptr) ++*unjoined_children;
}

void Sharing::child_has_joined() {
  if (unjoined_children != nullptr) --*unjoined_children;
}

void Sharing::lose_count_of_children() {
  if (unjoined_children != nullptr) unjoined_children->fetch_or(kCountIsLost);
}

}  // namespace verbena::stream
