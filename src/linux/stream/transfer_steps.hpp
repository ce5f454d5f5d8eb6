#pragma once

#include <climits>

#include "linux/stream/connection.hpp"
#include "linux/stream/sharing.hpp"
#include "linux/stream/stand_ins.hpp"
#include "linux/stream/wait.hpp"

// What reading and writing have in common.
namespace verbena::stream {

inline bool is_well_formed(const msghdr* message, bool needs_memory) {
  if (message == nullptr || message->msg_iovlen > IOV_MAX) return false;
  if (message->msg_iov == nullptr) return message->msg_iovlen == 0;
  return std::ranges::all_of(std::span{message->msg_iov, message->msg_iovlen}, [&](const iovec& buffer) {
    return buffer.iov_len <= SSIZE_MAX / IOV_MAX &&
           (buffer.iov_base != nullptr || buffer.iov_len == 0 || !needs_memory);
  });
}

inline ssize_t result_of(std::size_t done, ssize_t last) {
  if (done != 0 || last >= 0) return static_cast<ssize_t>(done);
  errno = static_cast<int>(-last);
  return -1;
}

// The descriptor of a read or a write, which another thread may close while the call waits. It outlives the guard.
class CallDescriptor {
 public:
  CallDescriptor(Connection& connection, int fd)
      : connection_(connection), serial_(connection.serial.load(std::memory_order_relaxed)), given_(fd), fd_(fd) {}
  ~CallDescriptor() {
    if (has_waited_) stand_ins::close_own();
  }
  CallDescriptor(const CallDescriptor&) = delete;
  CallDescriptor& operator=(const CallDescriptor&) = delete;

  int get() const { return fd_; }
  bool is_as_given() const { return fd_ == given_; }
  bool is_open() const { return Table::at(fd_) == &connection_ && connection_.serial == serial_; }

  // 0 to go on, or the negative errno value with which a blocking call ends.
  ssize_t await(Wait& wait, bool has_moved_bytes) {
    has_waited_ = true;
    const Wait::Outcome outcome = wait.pause(&connection_, {}, fd_);
    if (const Waiter* waiter = this_thread().waiter; waiter != nullptr && waiter->stand_in >= 0) fd_ = waiter->stand_in;
    if (outcome == Wait::Outcome::timed_out) return -EAGAIN;
    if (outcome == Wait::Outcome::interrupted && (has_moved_bytes || !wait.is_restartable())) return -EINTR;
    return is_open() ? 0 : -EBADF;
  }

 private:
  Connection& connection_;
  std::uint64_t serial_;
  int given_;
  int fd_;
  bool has_waited_ = false;
};

// Counts the call, unless the connection is diverted.
inline bool enter_kernel(const Connection& connection, std::atomic<int>& count, std::optional<KernelCall>& call) {
  if (connection.is_diverted.load(std::memory_order_relaxed)) return false;
  call.emplace(count);
  if (connection.is_diverted) call.reset();
  return call.has_value();
}

}  // namespace verbena::stream
