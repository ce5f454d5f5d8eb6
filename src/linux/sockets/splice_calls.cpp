// sendfile() and splice() with a connection at one end. The kernel cannot reach a ring, so its bytes are copied.
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "linux/stream/descriptors.hpp"
#include "linux/stream/embedder.hpp"
#include "linux/stream/engine.hpp"
#include "linux/stream/transfer.hpp"
#include "os/linux/interposing.hpp"

namespace verbena::sockets {
namespace {

// Makes the program's call, with this destination and count.
using KernelCopy = FunctionRef<ssize_t(int, std::size_t)>;

constexpr std::size_t kLongestSplice = 64 * 1024;

mode_t type_of(int fd) {
  struct stat status {};
  return fstat(fd, &status) == 0 ? status.st_mode & S_IFMT : 0;
}

bool allows(int fd, int access) {
  const int mode = fcntl(fd, F_GETFL) & (O_ACCMODE | O_PATH);
  return mode == access || mode == O_RDWR;
}

// A file or a pipe. It is read with the lock held, so of a pipe only what is there is taken.
class DescriptorSource final : public stream::Source {
 public:
  DescriptorSource(int fd, bool is_pipe, off_t* offset, std::size_t count, KernelCopy in_kernel)
      : fd_(fd), is_pipe_(is_pipe), offset_(offset), left_(count), in_kernel_(in_kernel) {}

  std::size_t left() const override { return left_; }

  ssize_t fill(std::span<std::byte> space) override {
    const iovec into{space.data(), space.size()};
    const ssize_t count = is_pipe_             ? syscall(SYS_vmsplice, fd_, &into, 1, SPLICE_F_NONBLOCK)
                          : offset_ != nullptr ? syscall(SYS_pread64, fd_, space.data(), space.size(), *offset_)
                                               : syscall(SYS_read, fd_, space.data(), space.size());
    was_empty = is_pipe_ && count < 0 && errno == EAGAIN;
    if (count < 0) return was_empty ? 0 : -errno;
    if (offset_ != nullptr) *offset_ += count;
    left_ -= count;
    return count;
  }

  ssize_t write_to_kernel(int fd, bool is_first) override { return is_first || !is_pipe_ ? in_kernel_(fd, left_) : 0; }

  bool was_empty = false;

 private:
  int fd_;
  bool is_pipe_;
  off_t* offset_;
  std::size_t left_;
  KernelCopy in_kernel_;
};

// False, with errno set, if the call is to fail instead.
bool await_pipe(int fd, short event, bool may_block) {
  pollfd pipe{.fd = fd, .events = event};
  if (stream::tcp::poll_kernel({&pipe, 1}) > 0) return true;
  if (may_block && (fcntl(fd, F_GETFL) & O_NONBLOCK) == 0)
    return stream::embedder::ppoll(&pipe, 1, nullptr, nullptr) > 0;
  errno = EAGAIN;
  return false;
}

ssize_t from_pipe(int pipe, int to, std::size_t count, bool may_block, KernelCopy in_kernel) {
  while (stream::Connection* connection = stream::Connection::find(to)) {
    DescriptorSource source{pipe, true, nullptr, count, in_kernel};
    const ssize_t sent = stream::write_from(*connection, to, source, 0);
    if (sent != 0 || !source.was_empty) return sent;
    if (!await_pipe(pipe, POLLIN, may_block)) return -1;
  }
  return in_kernel(to, count);
}

// With the lock, so that no other reader comes between peeking at the bytes and consuming those that the pipe took.
// vmsplice is the one way into a pipe that never blocks. The pipe keeps the pages, so they are used only once. Returns
// a count, or a negative errno value.
ssize_t move_to_pipe(stream::Connection& connection, int pipe, std::size_t most) {
  const auto pages = os::Mapping::anonymous(most);
  if (!pages) return -ENOMEM;
  const auto read = [&](std::size_t size, int flags) {
    const iovec room{pages->data(), size};
    stream::Buffers into{{&room, 1}};
    return connection.stream ? connection.stream->read(into, flags) : connection.read_saved_bytes(into, flags);
  };
  const ssize_t seen = read(most, MSG_PEEK);
  if (seen <= 0) return seen == 0 ? -EAGAIN : seen;
  const iovec bytes{pages->data(), static_cast<std::size_t>(seen)};
  const ssize_t written = syscall(SYS_vmsplice, pipe, &bytes, 1, SPLICE_F_NONBLOCK);
  if (written < 0) return -errno;
  for (ssize_t left = written, taken = 1; left > 0 && taken > 0; left -= taken) taken = read(left, MSG_TRUNC);
  return written;
}

bool has_bytes_outside_kernel(const stream::Connection& connection) {
  if (connection.stream) return connection.stream->in.has_invited();
  return connection.saved_bytes && connection.saved_bytes->left(connection.fd) != 0 &&
         stream::tcp::unread(connection.fd) == 0;
}

ssize_t to_pipe(int from, int pipe, std::size_t count, bool may_block, KernelCopy in_kernel) {
  for (;;) {
    if (!await_pipe(pipe, POLLOUT, may_block)) return -1;
    char first = 0;
    if (const ssize_t seen = recv(from, &first, 1, MSG_PEEK); seen <= 0) return seen;
    stream::GlobalLock lock;
    stream::Connection* connection = stream::Connection::at(from);
    if (connection == nullptr || !has_bytes_outside_kernel(*connection)) {
      std::optional<stream::KernelCall> call;
      if (connection != nullptr) call.emplace(connection->kernel_readers);
      lock.unlock();
      return in_kernel(pipe, count);
    }
    const ssize_t moved = move_to_pipe(*connection, pipe, std::min(count, kLongestSplice));
    if (connection->stream) stream::Engine::current()->resources().schedule(connection->stream->link);
    lock.unlock();
    if (moved != -EAGAIN) return stream::libc_result(moved);
  }
}

ssize_t splice_bytes(int from, int to, std::size_t count, bool pipe_may_block, KernelCopy in_kernel) {
  const auto plain = [&] { return in_kernel(to, count); };
  if (count == 0) return plain();
  if (stream::Connection::find(to) != nullptr) {
    if (type_of(from) != S_IFIFO || !allows(from, O_RDONLY)) return plain();
    // The ring is filled by vmsplice, which would write to a descriptor that is open for both.
    if (allows(from, O_WRONLY)) stream::keep_on_tcp(to, stream::Reason::call);
    return from_pipe(from, to, count, pipe_may_block, in_kernel);
  }
  stream::Connection* connection = stream::Connection::find(from);
  if (connection == nullptr) return plain();
  if (const auto received = stream::read_in_kernel(*connection, from, 0, plain)) return *received;
  return type_of(to) == S_IFIFO && allows(to, O_WRONLY) ? to_pipe(from, to, count, pipe_may_block, in_kernel) : plain();
}

ssize_t send_file(int to, int from, off_t* offset, std::size_t count, KernelCopy in_kernel) {
  stream::Connection* connection = stream::Connection::find(to);
  if (connection == nullptr)
    return offset == nullptr ? splice_bytes(from, to, count, true, in_kernel) : in_kernel(to, count);
  const mode_t type = type_of(from);
  if (type == S_IFCHR) stream::keep_on_tcp(to, stream::Reason::call);  // Reading it may block.
  if (type != S_IFREG && type != S_IFBLK) return in_kernel(to, count);
  DescriptorSource source{from, false, offset, count, in_kernel};
  return stream::write_from(*connection, to, source, 0);
}

}  // namespace

VERBENA_WRAP(ssize_t, sendfile, (int to, int from, off_t* offset, size_t count)) {
  return send_file(to, from, offset, count,
                   [&](int fd, std::size_t size) { return VERBENA_NEXT(sendfile)(fd, from, offset, size); });
}
VERBENA_ALIAS(sendfile64, sendfile);

VERBENA_WRAP(ssize_t, splice, (int from, off_t* from_offset, int to, off_t* to_offset, size_t count, unsigned flags)) {
  const auto plain = [&](int fd, std::size_t size) {
    return VERBENA_NEXT(splice)(from, from_offset, fd, to_offset, size, flags);
  };
  if (from_offset != nullptr || to_offset != nullptr)
    return plain(to, count);  // Neither a pipe nor a socket takes one.
  return splice_bytes(from, to, count, (flags & SPLICE_F_NONBLOCK) == 0, plain);
}

}  // namespace verbena::sockets
