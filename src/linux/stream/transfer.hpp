// Reads and writes on connections, with the results and the blocking of the kernel's calls. Call them without the lock.
#pragma once

#include "linux/stream/connection.hpp"

namespace verbena::stream {

// Makes the program's call unchanged.
using PlainCall = FunctionRef<ssize_t()>;

// Where the bytes of a write come from.
class Source {
 public:
  virtual std::size_t left() const = 0;
  // Called with the lock. A count, 0 if there are no more, or a negative errno value.
  virtual ssize_t fill(std::span<std::byte> space) = 0;
  // Has the kernel write some or all of the rest, as the call would. Sets errno on failure.
  virtual ssize_t write_to_kernel(int fd, bool is_first) = 0;
  // Whether that took all that it was offered, and there is more.
  virtual bool has_more_for_kernel() const { return false; }

 protected:
  ~Source() = default;
};

ssize_t write_from(Connection& connection, int fd, Source& source, int flags);
// Makes the program's read, unless the connection's bytes may be outside the kernel.
std::optional<ssize_t> read_in_kernel(Connection& connection, int fd, int flags, PlainCall plain);

ssize_t send_message(Connection& connection, int fd, const msghdr* message, int flags, PlainCall plain);
ssize_t receive_message(Connection& connection, int fd, msghdr* message, int flags, PlainCall plain);

// These take any descriptor.
inline ssize_t send_message(int fd, const msghdr* message, int flags, PlainCall plain) {
  Connection* connection = Connection::find(fd);
  return connection != nullptr ? send_message(*connection, fd, message, flags, plain) : plain();
}

inline ssize_t receive_message(int fd, msghdr* message, int flags, PlainCall plain) {
  Connection* connection = Connection::find(fd);
  return connection != nullptr ? receive_message(*connection, fd, message, flags, plain) : plain();
}

inline ssize_t send_vector(int fd, const iovec* vector, int count, int flags, PlainCall plain) {
  const msghdr message{.msg_iov = const_cast<iovec*>(vector), .msg_iovlen = static_cast<std::size_t>(count)};
  return send_message(fd, &message, flags, plain);
}

inline ssize_t send_bytes(int fd, const void* bytes, std::size_t size, int flags, PlainCall plain) {
  const iovec buffer{const_cast<void*>(bytes), size};
  return send_vector(fd, &buffer, 1, flags, plain);
}

// With the meaning of readv(), which returns at once if it is given no room.
ssize_t read_vector(int fd, const iovec* vector, int count, int flags, PlainCall plain);

inline ssize_t read_bytes(int fd, void* bytes, std::size_t size, PlainCall plain) {
  const iovec buffer{bytes, size};
  return Connection::find(fd) != nullptr ? read_vector(fd, &buffer, 1, 0, plain) : plain();
}

ssize_t receive_bytes(int fd, void* bytes, std::size_t size, int flags, sockaddr* from, socklen_t* from_length,
                      PlainCall plain);

}  // namespace verbena::stream
