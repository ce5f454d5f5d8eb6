// Tracks which processes hold a socket. A connection may be on RDMA only while one of them uses it, because any other
// would miss the bytes in the ring. After fork every holder is passive until it first touches the socket. So the only
// active one can move it, as an OpenSSH session does while its monitor keeps a descriptor.
//
// The kernel does not say who holds a socket, so the holders take record locks on the socket itself: those need no name
// and no clean-up. A process loses its own record locks whenever it closes any descriptor of the socket.
#pragma once

#include <atomic>
#include <cstdint>

#include "base/function_ref.hpp"
#include "os/clock.hpp"

namespace verbena::stream {

class Sharing {
 public:
  explicit Sharing(const int& fd) : fd_(fd) {}
  void reset() { state_ = {}; }

  // Both are zero until the socket has, or is about to have, another holder.
  std::uint64_t inode() const { return state_.inode; }
  bool is_shared() const { return state_.inode != 0; }
  // Whether one of those is not related to this process by fork.
  bool has_foreign_holder() const { return state_.has_foreign_holder; }
  bool is_only_user() const;

  void join();
  // Takes the record locks that stand for this process's role, through any descriptor of the socket.
  void take_locks(int fd) const;
  // Set while they are lost for a moment. The others then assume the worst of this process.
  static void set_relocking(int fd, bool is_relocking);
  // Before a passive holder uses the socket. Waits until another that has it on RDMA has returned it to TCP.
  void activate(FunctionRef<void()> while_waiting) const;

  // Before a move. False if another process uses the socket. A claim is kept only if there are passive holders.
  bool claim();
  bool has_claim() const { return state_.has_claim; }
  // Asked every few milliseconds, with the bytes that the connection has carried so far.
  bool should_release_claim(std::uint64_t carried, os::Instant now);
  void release_claim(bool is_inconsistent);
  // Set while the kernel's queues lack or repeat bytes. It outlives this process, and makes the next user reset.
  void set_inconsistent(bool is_inconsistent) const;

  // Counts a process that is about to get the socket, and may have no switch, as a user.
  void begin_transfer();
  // For the sender, if the socket did not go after all. False if none was under way.
  bool end_transfer() const;
  // For the receiver.
  void inherit(bool is_foreign);
  // From now on there may always be another user.
  void lose_count() const;

  // A forked child holds sockets before it has their locks, so it counts as a user of all until it has them.
  static void expect_child();
  static void child_has_joined();
  // Like lose_count(), for every socket of the processes related by fork. It makes no system call.
  static void lose_count_of_children();

  std::atomic<bool> is_passive{false};  // Also read without the lock.

 private:
  const int& fd_;
  struct State {
    std::uint64_t inode = 0;
    std::uint64_t carried = 0;
    os::Instant last_traffic{};
    bool has_claim = false;
    bool has_foreign_holder = false;
  } state_;
};

}  // namespace verbena::stream
