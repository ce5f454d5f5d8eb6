#include "linux/stream/tcp.hpp"

#include <linux/sockios.h>
#include <linux/tcp.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <climits>

#include "base/immovable.hpp"
#include "linux/stream/protocol.hpp"
#include "os/linux/newer_headers.hpp"
#include "report/report.hpp"

namespace verbena::stream::tcp {
namespace {

// <netinet/tcp.h> has these, but not all of tcp_info, and cannot be included beside the kernel's header.
enum State : std::uint8_t { kEstablished = 1, kFinWait1 = 4, kFinWait2 = 5, kCloseWait = 8 };

constexpr timespec kSendRoomTimeout{.tv_sec = 2};

std::size_t queue_length(int fd, unsigned long request) {
  int length = 0;
  return ioctl(fd, request, &length) == 0 && length > 0 ? length : 0;
}

std::optional<tcp_info> info_of(int fd) {
  tcp_info info{};
  socklen_t size = sizeof info;
  if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) != 0) return std::nullopt;
  if (size < offsetof(tcp_info, tcpi_bytes_retrans) + sizeof info.tcpi_bytes_retrans) return std::nullopt;
  return info;
}

struct Snapshot {
  tcp_info info;
  std::size_t queued;
};

// A queue's length together with TCP_INFO, read again until `counter` shows that nothing changed in between.
std::optional<Snapshot> snapshot(int fd, unsigned long queue, __u64 tcp_info::*counter) {
  constexpr int kTries = 16;
  std::optional<tcp_info> before = info_of(fd);
  for (int tries = 0; before && tries < kTries; ++tries) {
    const std::size_t queued = queue_length(fd, queue);
    const std::optional<tcp_info> after = info_of(fd);
    if (after && (*after).*counter == (*before).*counter) return Snapshot{*after, queued};
    before = after;
  }
  return std::nullopt;
}

template <class Value>
Value socket_option(int fd, int level, int name, Value value) {
  socklen_t size = sizeof value;
  getsockopt(fd, level, name, &value, &size);
  return value;
}

void set_option(int fd, int level, int name, int value) { setsockopt(fd, level, name, &value, sizeof value); }

// Lifts the limits of the send buffer for a while.
class EnlargedSendBuffer : Immovable {
 public:
  explicit EnlargedSendBuffer(int fd) : fd_(fd) {
    if (size_ < kWanted) set_option(fd, SOL_SOCKET, SO_SNDBUF, kWanted / 2);  // The kernel doubles it.
    set_option(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, INT_MAX);
  }
  ~EnlargedSendBuffer() {
    set_option(fd_, IPPROTO_TCP, TCP_NOTSENT_LOWAT, low_water_);
    if (size_ >= kWanted) return;
    set_option(fd_, SOL_SOCKET, SO_SNDBUF, size_ / 2);
    if (locks_ >= 0) set_option(fd_, SOL_SOCKET, SO_BUF_LOCK, locks_);
  }

 private:
  static constexpr int kWanted = 4 * kRingSize;

  int fd_;
  int size_ = option(fd_, SOL_SOCKET, SO_SNDBUF);
  int locks_ = option(fd_, SOL_SOCKET, SO_BUF_LOCK);
  int low_water_ = option(fd_, IPPROTO_TCP, TCP_NOTSENT_LOWAT);
};

// Setting TCP_NODELAY sends what Nagle's rule or a cork holds back.
void push(int fd) {
  const int was = option(fd, IPPROTO_TCP, TCP_NODELAY);
  set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
  if (was == 0) set_option(fd, IPPROTO_TCP, TCP_NODELAY, 0);
}

}  // namespace

Endpoints Endpoints::of(const sockaddr& local, const sockaddr& peer) {
  const SocketAddress own = SocketAddress::from(&local).value_or(SocketAddress{});
  const SocketAddress other = SocketAddress::from(&peer).value_or(SocketAddress{});
  return {{own.address(), own.port()}, {other.address(), other.port()}};
}

bool is_tcp(int domain, int type, int protocol) {
  return (domain == AF_INET || domain == AF_INET6) && (type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC)) == SOCK_STREAM &&
         (protocol == 0 || protocol == IPPROTO_TCP);
}

bool is_tcp(int fd) {
  const int domain = option(fd, SOL_SOCKET, SO_DOMAIN);
  return domain > 0 && is_tcp(domain, option(fd, SOL_SOCKET, SO_TYPE), option(fd, SOL_SOCKET, SO_PROTOCOL));
}

std::optional<Endpoints> endpoints(int fd) {
  SocketAddress local{}, peer{};
  socklen_t local_size = sizeof local, peer_size = sizeof peer;
  if (getpeername(fd, &peer.any, &peer_size) != 0 || getsockname(fd, &local.any, &local_size) != 0) return std::nullopt;
  return Endpoints::of(local.any, peer.any);
}

int option(int fd, int level, int name) { return socket_option(fd, level, name, -1); }

std::optional<os::Duration> timeout(int fd, int name) {
  constexpr time_t kAsGoodAsNever = INT_MAX;
  const timeval time = socket_option(fd, SOL_SOCKET, name, timeval{});
  if ((time.tv_sec == 0 && time.tv_usec == 0) || time.tv_sec > kAsGoodAsNever) return std::nullopt;
  return std::chrono::seconds{time.tv_sec} + std::chrono::microseconds{time.tv_usec};
}

int poll_kernel(std::span<pollfd> fds, timespec timeout) {
  return static_cast<int>(TEMP_FAILURE_RETRY(syscall(SYS_ppoll, fds.data(), fds.size(), &timeout, nullptr, 0)));
}

short events(int fd) {
  pollfd socket{.fd = fd, .events = POLLIN | POLLOUT | POLLPRI | POLLRDHUP};
  poll_kernel({&socket, 1});
  return socket.revents;
}

std::size_t unread(int fd) { return queue_length(fd, SIOCINQ); }
// SIOCOUTQNSD says the same, but valgrind warns of it.
std::size_t unsent(int fd) { return info_of(fd).value_or(tcp_info{}).tcpi_notsent_bytes; }

// On the active side the count of acknowledged bytes includes the SYN, and that of sent bytes does not. The latter can
// only be too high, when the host has dropped a packet on its way out.
std::optional<bool> is_active_side(int fd) {
  const auto now = snapshot(fd, SIOCOUTQ, &tcp_info::tcpi_bytes_acked);
  if (!now || now->info.tcpi_state != kEstablished) return std::nullopt;
  const tcp_info& info = now->info;
  return info.tcpi_bytes_acked + now->queued ==
         info.tcpi_bytes_sent - info.tcpi_bytes_retrans + info.tcpi_notsent_bytes + 1;
}

std::optional<std::uint64_t> bytes_written(int fd, bool is_active_side) {
  const auto now = snapshot(fd, SIOCOUTQ, &tcp_info::tcpi_bytes_acked);
  if (!now || (now->info.tcpi_state != kEstablished && now->info.tcpi_state != kCloseWait)) return std::nullopt;
  return now->info.tcpi_bytes_acked + now->queued - (is_active_side ? 1 : 0);
}

std::optional<std::uint64_t> bytes_read(int fd) {
  const auto now = snapshot(fd, SIOCINQ, &tcp_info::tcpi_bytes_received);
  if (!now) return std::nullopt;
  const std::uint8_t state = now->info.tcpi_state;
  if (state != kEstablished && state != kFinWait1 && state != kFinWait2) return std::nullopt;
  return now->info.tcpi_bytes_received - now->queued;
}

os::Duration shortest_round_trip(int fd) {
  return std::chrono::microseconds{info_of(fd).value_or(tcp_info{}).tcpi_min_rtt};
}

std::uint64_t bytes_arrived(int fd) { return info_of(fd).value_or(tcp_info{}).tcpi_bytes_received; }

ssize_t receive(int fd, std::span<iovec> into, int flags) {
  msghdr message{.msg_iov = into.data(), .msg_iovlen = into.size()};
  const ssize_t count = syscall(SYS_recvmsg, fd, &message, flags | MSG_DONTWAIT);
  return count < 0 ? -errno : count;
}

std::size_t discard(int fd, std::size_t most) {
  // Asking for no more than is there leaves a pending error for the program.
  const std::size_t wanted = std::min(most, unread(fd));
  static std::array<std::byte, 256 << 10> untouched;  // The kernel needs none, but valgrind wants a real buffer.
  std::size_t done = 0;
  while (done < wanted) {
    iovec part{untouched.data(), std::min(wanted - done, untouched.size())};
    const ssize_t count = receive(fd, {&part, 1}, MSG_TRUNC);
    if (count <= 0) break;
    done += count;
  }
  return done;
}

int send_all(int fd, std::span<const std::span<const std::byte>> pieces) {
  std::optional<EnlargedSendBuffer> enlarged;
  for (std::span<const std::byte> piece : pieces) {
    while (!piece.empty()) {
      if ((events(fd) & (POLLERR | POLLHUP)) != 0) return 0;  // No reader is left.
      const ssize_t count =
          syscall(SYS_sendto, fd, piece.data(), piece.size(), MSG_DONTWAIT | MSG_NOSIGNAL, nullptr, 0);
      if (count > 0) {
        piece = piece.subspan(count);
      } else if (const int error = errno; error != EAGAIN) {
        if ((events(fd) & POLLHUP) == 0) return ENOBUFS;
        return error == EPIPE ? 0 : error;
      } else if (!enlarged) {
        enlarged.emplace(fd);
      } else if (pollfd room{.fd = fd, .events = POLLOUT}; poll_kernel({&room, 1}, kSendRoomTimeout) != 1) {
        return ENOBUFS;
      }
    }
  }
  push(fd);
  return 0;
}

linger exchange_linger(int fd, linger wanted) {
  const linger before = socket_option(fd, SOL_SOCKET, SO_LINGER, linger{});
  setsockopt(fd, SOL_SOCKET, SO_LINGER, &wanted, sizeof wanted);
  return before;
}

void reset(int fd) {
  const sockaddr nowhere{.sa_family = AF_UNSPEC};
  syscall(SYS_connect, fd, &nowhere, sizeof nowhere);
  syscall(SYS_shutdown, fd, SHUT_RDWR);  // It fails, but poll() and read() then answer as after a peer's reset.
}

void reset(int fd, const Error& why) {
  report("socket-reset", Error{0, "a TCP connection is reset"}, why);
  reset(fd);
}

}  // namespace verbena::stream::tcp
