#pragma once

#include <climits>

#include "stream/connection.hpp"
#include "stream/wait.hpp"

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

// 0 to go on, or the negative errno value with which a blocking call ends.
inline ssize_t await(Wait& wait, Connection& connection, bool has_moved_bytes) {
  const std::uint64_t serial = connection.serial;
  const Wait::Outcome outcome = wait.pause(&connection);
  if (connection.serial != serial) return -EBADF;
  if (outcome == Wait::Outcome::timed_out) return -EAGAIN;
  return outcome == Wait::Outcome::interrupted && (has_moved_bytes || !wait.is_restartable()) ? -EINTR : 0;
}

// Counts the call, unless the connection is diverted.
inline bool enter_kernel(const Connection& connection, std::atomic<int>& count, std::optional<KernelCall>& call) {
  if (connection.is_diverted.load(std::memory_order_relaxed)) return false;
  call.emplace(count);
  if (connection.is_diverted) call.reset();
  return call.has_value();
}

}  // namespace verbena::stream
