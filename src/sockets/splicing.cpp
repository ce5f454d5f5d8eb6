#include "sockets/splicing.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <climits>

#include "stream/descriptors.hpp"
#include "stream/wait.hpp"

namespace verbena::sockets {
namespace {

constexpr std::size_t kLongestSplice = 64 * 1024;

mode_t type_of(int fd) {
  struct stat status {};
  return fstat(fd, &status) == 0 ? status.st_mode & S_IFMT : 0;
}

bool allows(int fd, int access) {
  const int mode = fcntl(fd, F_GETFL) & (O_ACCMODE | O_PATH);
  return mode == access || mode == O_RDWR;
}

class FileSource final : public stream::Source {
 public:
  FileSource(int fd, off_t* offset, std::size_t count, stream::FunctionRef<ssize_t(std::size_t)> send_in_kernel)
      : fd_(fd), offset_(offset), left_(count), send_in_kernel_(send_in_kernel) {}

  std::size_t left() const override { return left_; }

  ssize_t fill(std::span<std::byte> space) override {
    const ssize_t count = offset_ != nullptr ? syscall(SYS_pread64, fd_, space.data(), space.size(), *offset_)
                                             : syscall(SYS_read, fd_, space.data(), space.size());
    if (count < 0) return -errno;
    if (offset_ != nullptr) *offset_ += count;
    left_ -= count;
    return count;
  }

  ssize_t write_to_kernel(bool) override { return send_in_kernel_(left_); }

 private:
  int fd_;
  off_t* offset_;
  std::size_t left_;
  stream::FunctionRef<ssize_t(std::size_t)> send_in_kernel_;
};

// Takes only what the pipe has, since it is read with the guard held.
class PipeSource final : public stream::Source {
 public:
  PipeSource(int fd, std::size_t count, stream::PlainCall plain) : fd_(fd), left_(count), plain_(plain) {}

  std::size_t left() const override { return left_; }

  ssize_t fill(std::span<std::byte> space) override {
    const iovec into{space.data(), space.size()};
    const ssize_t count = syscall(SYS_vmsplice, fd_, &into, 1, SPLICE_F_NONBLOCK);
    was_empty = count < 0 && errno == EAGAIN;
    if (count < 0) return was_empty ? 0 : -errno;
    left_ -= count;
    return count;
  }

  ssize_t write_to_kernel(bool is_first) override { return is_first ? plain_() : 0; }

  bool was_empty = false;

 private:
  int fd_;
  std::size_t left_;
  stream::PlainCall plain_;
};

// False, with errno set, if the call is to fail instead.
bool await_pipe(int fd, short event, bool may_block) {
  pollfd pipe{.fd = fd, .events = event};
  if (stream::poll_kernel({&pipe, 1}) > 0) return true;
  if (may_block && (fcntl(fd, F_GETFL) & O_NONBLOCK) == 0) return stream::host::ppoll(&pipe, 1, nullptr, nullptr) > 0;
  errno = EAGAIN;
  return false;
}

ssize_t from_pipe(int pipe, stream::Connection& to, std::size_t count, bool may_block, stream::PlainCall plain) {
  for (;;) {
    PipeSource source{pipe, count, plain};
    const ssize_t sent = stream::write_from(to, source, 0);
    if (sent != 0 || !source.was_empty) return sent;
    if (!await_pipe(pipe, POLLIN, may_block)) return -1;
  }
}

// Peeks first, so that no byte is taken that the pipe then refuses.
ssize_t to_pipe(int from, int pipe, std::size_t count, bool may_block) {
  if (!await_pipe(pipe, POLLOUT, may_block)) return -1;
  const std::size_t room = stream::tcp::unread(pipe) == 0 ? std::max(fcntl(pipe, F_GETPIPE_SZ), PIPE_BUF) : PIPE_BUF;
  const std::size_t most = std::min({count, room, kLongestSplice});
  const std::unique_ptr<std::byte[]> bytes{new (std::nothrow) std::byte[most]};
  if (!bytes) return errno = ENOMEM, -1;
  const ssize_t seen = recv(from, bytes.get(), most, MSG_PEEK);
  const ssize_t written = seen > 0 ? write(pipe, bytes.get(), seen) : seen;
  if (written > 0) recv(from, bytes.get(), written, MSG_WAITALL | MSG_TRUNC);
  return written;
}

}  // namespace

ssize_t send_file(int to, int from, off_t* offset, std::size_t count, stream::PlainCall plain,
                  stream::FunctionRef<ssize_t(std::size_t)> send_in_kernel) {
  stream::Connection* connection = stream::Connection::find(to);
  if (connection == nullptr) return offset == nullptr ? splice(from, to, count, true, plain) : plain();
  const mode_t type = type_of(from);
  if (type == S_IFCHR) stream::pin(to, stream::Reason::call);  // Reading it may block.
  if (type != S_IFREG && type != S_IFBLK) return plain();
  FileSource source{from, offset, count, send_in_kernel};
  return stream::write_from(*connection, source, 0);
}

ssize_t splice(int from, int to, std::size_t count, bool pipe_may_block, stream::PlainCall plain) {
  if (count == 0) return plain();
  if (stream::Connection* connection = stream::Connection::find(to)) {
    if (type_of(from) != S_IFIFO || !allows(from, O_RDONLY)) return plain();
    // The ring is filled by vmsplice, which would write to a descriptor that is open for both.
    if (allows(from, O_WRONLY)) stream::pin(to, stream::Reason::call);
    return from_pipe(from, *connection, count, pipe_may_block, plain);
  }
  stream::Connection* connection = stream::Connection::find(from);
  if (connection == nullptr) return plain();
  if (const auto received = stream::read_in_kernel(*connection, 0, plain)) return *received;
  return type_of(to) == S_IFIFO && allows(to, O_WRONLY) ? to_pipe(from, to, count, pipe_may_block) : plain();
}

}  // namespace verbena::sockets
