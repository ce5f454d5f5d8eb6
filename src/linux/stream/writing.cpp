#include <pthread.h>

#include "linux/stream/descriptors.hpp"
#include "linux/stream/engine.hpp"
#include "linux/stream/host.hpp"
#include "linux/stream/journal.hpp"
#include "linux/stream/transfer.hpp"
#include "linux/stream/transfer_steps.hpp"

namespace verbena::stream {
namespace {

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
      count = host::sendmsg(fd, &message, is_first ? flags_ : flags_ | MSG_NOSIGNAL);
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

bool takes_to_ring(Connection& connection) {
  Stream* stream = connection.stream.get();
  if (stream == nullptr) return false;
  if (stream->out.is_in_ring()) [[likely]]
    return true;
  connection.invite_if_possible();
  if (!stream->out.is_invited() || connection.kernel_writers > 0 || !stream->out.try_to_begin()) return false;
  connection.state.is_worth_a_line = true;
  if (!std::exchange(connection.state.has_sent_by_link, true)) journal::note(journal::Event::moved, connection);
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
  stream.out.confirm();
  connection.invite_if_possible();
  if (last == -EAGAIN) {
    stream.out.want_room();
    Engine::current()->tick_soon();
  }
  return last;
}

// Empty if the rest is for the kernel to write. That call is then counted already.
std::optional<ssize_t> write_to_ring(Connection& connection, CallDescriptor& fd, Source& source, int flags,
                                     std::size_t& done, std::optional<KernelCall>& kernel_call) {
  Guard guard;
  if (!fd.is_open()) return -EBADF;
  begin_to_use(connection);
  Wait wait{guard, connection.stream ? connection.stream->send_timeout : Timeout{}};
  for (;;) {
    if (connection.stream && connection.stream->is_cut_off()) connection.announce(connection.stream->attend());
    if (source.left() == 0 || !takes_to_ring(connection)) break;
    const ssize_t last = fill_ring(connection, source, done);
    if (last != -EAGAIN) return last;
    if (connection.stream->is_cut_off()) continue;
    if (connection.stream->is_nonblocking || (flags & MSG_DONTWAIT) != 0) {
      if (done == 0 && Engine::current()->gather_if_due(os::Clock::now())) continue;
      return last;
    }
    if (const ssize_t end = fd.await(wait, done != 0)) return end;
  }
  kernel_call.emplace(connection.kernel_writers);
  return std::nullopt;
}

}  // namespace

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
  // The kernel may take the good buffers before a bad one.
  const bool is_plain = is_well_formed(message, true);
  if (!is_plain || (flags & MSG_OOB) != 0 || message->msg_controllen != 0) pin(fd, Reason::call);
  if (!is_plain) return plain();
  MessageSource source{fd, *message, flags, plain};
  return write_from(connection, fd, source, flags);
}

}  // namespace verbena::stream
