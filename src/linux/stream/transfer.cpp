#include "linux/stream/transfer.hpp"

#include <pthread.h>

#include <climits>

#include "base/immovable.hpp"
#include "linux/stream/descriptors.hpp"
#include "linux/stream/embedder.hpp"
#include "linux/stream/engine.hpp"
#include "linux/stream/wait.hpp"

namespace verbena::stream {
namespace {

bool is_well_formed(const msghdr* message, bool needs_memory) {
  if (message == nullptr || message->msg_iovlen > IOV_MAX) return false;
  if (message->msg_iov == nullptr) return message->msg_iovlen == 0;
  return std::ranges::all_of(std::span{message->msg_iov, message->msg_iovlen}, [&](const iovec& buffer) {
    return buffer.iov_len <= SSIZE_MAX / IOV_MAX &&
           (buffer.iov_base != nullptr || buffer.iov_len == 0 || !needs_memory);
  });
}

ssize_t result_of(std::size_t done, ssize_t last) {
  return done != 0 || last >= 0 ? static_cast<ssize_t>(done) : libc_result(last);
}

// The descriptor of a read or a write, which another thread may close while the call waits. It outlives the lock.
class CallDescriptor : Immovable {
 public:
  CallDescriptor(Connection& connection, int fd)
      : connection_(connection), serial_(connection.serial.load(std::memory_order_relaxed)), given_(fd), fd_(fd) {}
  ~CallDescriptor() {
    if (has_waited_) close_held_fd();
  }

  int get() const { return fd_; }
  bool is_as_given() const { return fd_ == given_; }
  bool is_open() const { return Table::at(fd_) == &connection_ && connection_.serial == serial_; }

  // 0 to go on, or the negative errno value with which a blocking call ends.
  ssize_t await(Wait& wait, bool has_moved_bytes) {
    has_waited_ = true;
    const Wait::Outcome outcome = wait.pause(&connection_, {}, fd_);
    if (const Waiter* waiter = this_thread().waiter; waiter != nullptr && waiter->held_fd >= 0) fd_ = waiter->held_fd;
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

// Counts the call as one in the kernel, unless the connection is intercepted.
bool enter_kernel(const Connection& connection, std::atomic<int>& count, std::optional<KernelCall>& call) {
  if (connection.is_intercepted.load(std::memory_order_relaxed)) return false;
  call.emplace(count);
  if (connection.is_intercepted) call.reset();
  return call.has_value();
}

// The error for a malformed read. The call cannot be left to the kernel, which might consume resent bytes with it.
ssize_t refusal_of(const msghdr* message) {
  if (message != nullptr && message->msg_iovlen > IOV_MAX) return -EMSGSIZE;
  return is_well_formed(message, false) || message == nullptr || message->msg_iov == nullptr ? -EFAULT : -EINVAL;
}

// With MSG_WAITALL, a peek shows nothing until it can show all, or no more will come.
bool peek_is_short(Connection& connection, std::size_t wanted) {
  return connection.stream->available() < wanted && (connection.readiness(POLLRDHUP) & tcp::kHungUp) == 0;
}

// Empty if the rest is for the kernel to read. That call is then counted already.
std::optional<ssize_t> read_from_stream(Connection& connection, CallDescriptor& fd, Buffers& into, int flags,
                                        std::size_t& done, std::optional<KernelCall>& kernel_call) {
  GlobalLock lock;
  if (!fd.is_open()) return -EBADF;
  connection.begin_to_use();
  Wait wait{lock, connection.stream ? connection.stream->receive_timeout : Timeout{}};
  const bool wants_all = (flags & MSG_WAITALL) != 0, peeks = (flags & MSG_PEEK) != 0;
  ssize_t end = 0;
  if (connection.stream && connection.stream->in.in_ring() < into.left()) Engine::current()->poll();
  while (Stream* stream = connection.stream.get()) {
    connection.invite_if_possible();
    const bool blocks = !stream->is_nonblocking && (flags & MSG_DONTWAIT) == 0 && end == 0;
    ssize_t last = -EAGAIN;
    if (into.left() == 0) {
      if ((connection.readiness(POLLIN) & POLLIN) != 0) return 0;
    } else if (done != 0 && stream->available() == 0 && (connection.readiness(POLLIN) & tcp::kHungUp) != 0) {
      return 0;  // An error is kept for the next call.
    } else if (!(blocks && wants_all && peeks && peek_is_short(connection, into.left()))) {
      last = stream->read(into, flags);
    }
    if (stream->is_disconnected()) Engine::current()->resources().schedule(stream->link);
    if (last > 0) done += last;
    if (last > 0 ? !wants_all || peeks || into.left() == 0 : last != -EAGAIN) return last;
    if (end != 0) return end;
    if (blocks) {
      if (last < 0) end = fd.await(wait, done != 0);
      if (end != 0 && !fd.is_open()) return end;
    } else if (done != 0 || !Engine::current()->poll_sockets_if_due(os::Clock::now())) {
      return -EAGAIN;
    }
  }
  if (const ssize_t count = connection.read_saved_bytes(into, flags)) {
    done += std::max<ssize_t>(count, 0);
    return count;
  }
  if (end != 0) return end;
  kernel_call.emplace(connection.kernel_readers);
  return std::nullopt;
}

// The rest of a read that waits for all, after the connection has returned to TCP in the middle of it.
std::size_t read_rest_from_kernel(int fd, Buffers& into, int flags) {
  std::size_t done = 0;
  while (into.left() != 0) {
    Buffers::Window room;
    const std::span<iovec> part = into.window(room, into.left());
    msghdr message{.msg_iov = part.data(), .msg_iovlen = part.size()};
    const std::size_t count = std::max<ssize_t>(embedder::recvmsg(fd, &message, flags), 0);
    done += count;
    if (count != Buffers{part}.left()) break;
    into.skip(count);
  }
  return done;
}

ssize_t counted_read(Connection& connection, int flags, PlainCall plain, std::optional<KernelCall>& call) {
  const ssize_t count = plain();
  call.reset();
  if (count > 0 && (flags & MSG_PEEK) == 0) connection.count_kernel_call(connection.traffic.tcp_received, count);
  return count;
}

// What looks like the end of the stream may be a reset, whose error the switch has taken from the kernel.
ssize_t unless_reset(Connection& connection, int fd, ssize_t count) {
  const int error = count == 0 ? connection.take_error(fd) : 0;
  return error == 0 ? count : result_of(0, -error);
}

ssize_t receive_intercepted(Connection& connection, int given_fd, msghdr* message, int flags, PlainCall plain) {
  if (!is_well_formed(message, (flags & MSG_TRUNC) == 0)) return result_of(0, refusal_of(message));
  pthread_testcancel();
  Buffers into{{message->msg_iov, message->msg_iovlen}};
  std::size_t done = 0;
  CallDescriptor fd{connection, given_fd};
  std::optional<KernelCall> call;
  std::optional<ssize_t> last = read_from_stream(connection, fd, into, flags, done, call);
  if (!last && done == 0) {
    const auto read = [&] { return fd.is_as_given() ? plain() : embedder::recvmsg(fd.get(), message, flags); };
    const ssize_t count = counted_read(connection, flags, read, call);
    if (count > 0 || !connection.is_intercepted) return count;
    const GlobalLock lock;  // The peer may have died during that call, with bytes that it had yet to send again.
    done = std::max<ssize_t>(connection.read_saved_bytes(into, flags), 0);
    if (done == 0) return count;
    last = 0;
  }
  if (!last) {
    const std::size_t rest = read_rest_from_kernel(fd.get(), into, flags);
    connection.traffic.tcp_received += rest;
    done += rest;
  }
  const ssize_t result = result_of(done, last.value_or(0));
  if (result < 0) return result;
  if (message->msg_name != nullptr) message->msg_namelen = 0;
  message->msg_controllen = 0;
  message->msg_flags = 0;
  return result;
}

// The kernel gets a long write in parts, so that the connection can move in the middle of it.
constexpr std::size_t kLongestKernelWrite = 1024 * 1024;

class MessageSource final : public Source {
 public:
  MessageSource(int fd, const msghdr& message, int flags, PlainCall plain)
      : fd_(fd),
        flags_(flags),
        is_divisible_((flags & (MSG_OOB | MSG_FASTOPEN | MSG_ZEROCOPY)) == 0 && message.msg_controllen == 0),
        buffers_({message.msg_iov, message.msg_iovlen}),
        plain_(plain) {}

  std::size_t left() const override { return buffers_.left(); }

  ssize_t fill(std::span<std::byte> space) override {
    return buffers_.copy_to(space.data(), space.size()) ? static_cast<ssize_t>(space.size()) : -EFAULT;
  }

  ssize_t write_to_kernel(int fd, bool is_first) override {
    std::size_t offered = left();
    ssize_t count = 0;
    if (is_first && fd == fd_ && (offered <= kLongestKernelWrite || !is_divisible_)) {
      count = plain_();
    } else {
      Buffers::Window room;
      const std::span<iovec> part = buffers_.window(room, kLongestKernelWrite);
      const msghdr message{.msg_iov = part.data(), .msg_iovlen = part.size()};
      offered = Buffers{part}.left();
      count = embedder::sendmsg(fd, &message, is_first ? flags_ : flags_ | MSG_NOSIGNAL);
    }
    has_more_ = count == static_cast<ssize_t>(offered) && offered != left();
    if (has_more_) buffers_.skip(offered);
    return count;
  }

  bool has_more_for_kernel() const override { return has_more_; }

 private:
  int fd_;
  int flags_;
  bool is_divisible_;
  Buffers buffers_;
  PlainCall plain_;
  bool has_more_ = false;
};

bool uses_ring(Connection& connection) {
  Stream* stream = connection.stream.get();
  if (stream == nullptr) return false;
  if (stream->out.is_in_ring()) [[likely]]
    return true;
  connection.invite_if_possible();
  if (!stream->out.is_invited() || connection.kernel_writers > 0 || !stream->out.try_to_begin()) return false;
  connection.note_segment_begun();
  return true;
}

// Returns the last result of the source, or -EAGAIN once the ring is full.
ssize_t fill_ring(Connection& connection, Source& source, std::size_t& done) {
  Stream& stream = *connection.stream;
  ssize_t last = 0;
  do {
    const std::span<std::byte> space = stream.out.next_space(source.left());
    last = space.empty() ? -EAGAIN : source.fill(space);
    if (last <= 0) break;
    stream.out.send(last);
    stream.link.record().rdma_sent = connection.traffic.rdma_sent += last;
    done += last;
  } while (source.left() != 0);
  stream.out.await_delivery();
  connection.invite_if_possible();
  if (last == -EAGAIN) {
    stream.out.note_stall();
    Engine::current()->tick_soon();
  }
  return last;
}

// Empty if the rest is for the kernel to write. That call is then counted already.
std::optional<ssize_t> write_to_ring(Connection& connection, CallDescriptor& fd, Source& source, int flags,
                                     std::size_t& done, std::optional<KernelCall>& kernel_call) {
  GlobalLock lock;
  if (!fd.is_open()) return -EBADF;
  connection.begin_to_use();
  Wait wait{lock, connection.stream ? connection.stream->send_timeout : Timeout{}};
  for (;;) {
    if (connection.stream && connection.stream->is_disconnected())
      connection.dispatch_events(connection.stream->progress());
    if (source.left() == 0 || !uses_ring(connection)) break;
    const ssize_t last = fill_ring(connection, source, done);
    if (last != -EAGAIN) return last;
    if (connection.stream->is_disconnected()) continue;
    if (connection.stream->is_nonblocking || (flags & MSG_DONTWAIT) != 0) {
      if (done == 0 && Engine::current()->poll_sockets_if_due(os::Clock::now())) continue;
      return last;
    }
    if (const ssize_t end = fd.await(wait, done != 0)) return end;
  }
  kernel_call.emplace(connection.kernel_writers);
  return std::nullopt;
}

}  // namespace

std::optional<ssize_t> read_in_kernel(Connection& connection, int fd, int flags, PlainCall plain) {
  std::optional<KernelCall> call;
  if (!enter_kernel(connection, connection.kernel_readers, call)) return std::nullopt;
  return unless_reset(connection, fd, counted_read(connection, flags, plain, call));
}

ssize_t receive_message(Connection& connection, int fd, msghdr* message, int flags, PlainCall plain) {
  if ((flags & (MSG_OOB | MSG_ERRQUEUE)) != 0) return plain();
  if (const auto count = read_in_kernel(connection, fd, flags, plain)) return *count;
  return unless_reset(connection, fd, receive_intercepted(connection, fd, message, flags, plain));
}

ssize_t read_vector(int fd, const iovec* vector, int count, int flags, PlainCall plain) {
  if (Connection::find(fd) == nullptr) return plain();
  msghdr message{.msg_iov = const_cast<iovec*>(vector), .msg_iovlen = static_cast<std::size_t>(count)};
  if (count < 0 || count > IOV_MAX) return plain();
  const bool has_no_room = is_well_formed(&message, false) && Buffers{{vector, message.msg_iovlen}}.left() == 0;
  return has_no_room ? plain() : receive_message(fd, &message, flags, plain);
}

ssize_t receive_bytes(int fd, void* bytes, std::size_t size, int flags, sockaddr* from, socklen_t* from_length,
                      PlainCall plain) {
  iovec buffer{bytes, size};
  msghdr message{.msg_name = from, .msg_namelen = 1, .msg_iov = &buffer, .msg_iovlen = 1};
  const ssize_t count = receive_message(fd, &message, flags, plain);
  if (message.msg_namelen == 0 && from_length != nullptr) *from_length = 0;
  return count;
}

ssize_t write_from(Connection& connection, int given_fd, Source& source, int flags) {
  CallDescriptor fd{connection, given_fd};
  std::size_t done = 0;
  do {
    std::optional<KernelCall> call;
    if (!enter_kernel(connection, connection.kernel_writers, call)) {
      pthread_testcancel();
      if (const auto last = write_to_ring(connection, fd, source, flags, done, call)) return result_of(done, *last);
    }
    if (const int error = done == 0 ? connection.take_error(fd.get()) : 0) return result_of(0, -error);
    const ssize_t count = source.write_to_kernel(fd.get(), done == 0);
    call.reset();
    if (count <= 0) return done != 0 ? static_cast<ssize_t>(done) : count;
    connection.count_kernel_call(connection.traffic.tcp_sent, count);
    done += count;
  } while (source.has_more_for_kernel() && fd.is_open());
  return static_cast<ssize_t>(done);
}

ssize_t send_message(Connection& connection, int fd, const msghdr* message, int flags, PlainCall plain) {
  // A malformed message is left to the kernel, which may send the good buffers before a bad one.
  const bool is_plain = is_well_formed(message, true);
  if (!is_plain || (flags & MSG_OOB) != 0 || message->msg_controllen != 0) keep_on_tcp(fd, Reason::call);
  if (!is_plain) return plain();
  MessageSource source{fd, *message, flags, plain};
  return write_from(connection, fd, source, flags);
}

}  // namespace verbena::stream
