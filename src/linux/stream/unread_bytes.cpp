#include "linux/stream/unread_bytes.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include "os/cancellation.hpp"
#include "os/linux/descriptors.hpp"

namespace verbena::stream {
namespace {

void connect_anew(int fd, const sockaddr* name, socklen_t length) {
  tcp::reset(fd);
  tcp::option(fd, SOL_SOCKET, SO_ERROR);
  const sockaddr nowhere{.sa_family = AF_UNSPEC};
  std::ignore = connect(fd, &nowhere, sizeof nowhere);  // Undoes the reset's shutdown.
  const int status = fcntl(fd, F_GETFL);
  fcntl(fd, F_SETFL, status | O_NONBLOCK);
  std::ignore = connect(fd, name, length);
  fcntl(fd, F_SETFL, status);
}

bool send_from_listener(int fd, const IpAddress& peer, std::span<const std::byte> bytes, bool ends_in_reset) {
  const os::NoCancellation no_cancellation;
  const int family = tcp::option(fd, SOL_SOCKET, SO_DOMAIN);
  SocketAddress address = family == AF_INET6 ? SocketAddress::as_ipv6({peer}) : SocketAddress::of({peer});
  sockaddr* const name = &address.any;
  socklen_t length = address.size();
  const os::Fd listener = os::fd_from(socket, family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (!listener || bind(listener.get(), name, length) != 0 || listen(listener.get(), 1) != 0 ||
      getsockname(listener.get(), name, &length) != 0) {
    return false;
  }
  connect_anew(fd, name, length);
  pollfd request{.fd = listener.get(), .events = POLLIN};
  constexpr int kAcceptTimeoutMs = 1000;
  TEMP_FAILURE_RETRY(poll(&request, 1, kAcceptTimeoutMs));
  const os::Fd sender = os::fd_from(accept4, listener.get(), nullptr, nullptr, SOCK_CLOEXEC);
  const auto own = tcp::endpoints(fd), senders = tcp::endpoints(sender.get());
  if (!own || !senders || senders->peer != own->local) return false;  // Someone else may have connected first.
  if (ends_in_reset) tcp::exchange_linger(sender.get(), tcp::kResetOnClose);
  return tcp::send_all(sender.get(), {&bytes, 1}) == 0;
}

}  // namespace

std::unique_ptr<UnreadBytes> UnreadBytes::with_room_for(std::size_t size) {
  std::unique_ptr<UnreadBytes> made{new (std::nothrow) UnreadBytes};
  if (!made) return nullptr;
  void* memory = mmap(nullptr, sizeof(Cursor) + size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  made->memory_ = memory;
  made->size_ = size;
  return made;
}

std::unique_ptr<UnreadBytes> UnreadBytes::of_dead_peer(Inbound& inbound, Traffic& traffic) {
  const std::size_t size = inbound.available();
  // A reset may have taken the bytes that come before the ring's.
  std::unique_ptr<UnreadBytes> made = size >= inbound.in_ring() ? with_room_for(size) : nullptr;
  if (!made) return nullptr;
  const std::uint64_t over_tcp = traffic.tcp_received, over_rdma = traffic.rdma_received;
  const iovec room{made->bytes(), size};
  Buffers buffers{{&room, 1}};
  inbound.read(buffers, 0);
  traffic.tcp_received = over_tcp;  // They count when the program reads them.
  traffic.rdma_received = over_rdma;
  return buffers.left() == 0 ? std::move(made) : nullptr;
}

std::unique_ptr<UnreadBytes> UnreadBytes::of_stopped_peer(Inbound& inbound) {
  std::unique_ptr<UnreadBytes> made = with_room_for(inbound.in_ring());
  if (!made) return nullptr;
  const iovec room{made->bytes(), made->size_};
  Buffers buffers{{&room, 1}};
  inbound.peek_at_ring(buffers);
  made->due_at_ = inbound.offset();
  return made;
}

UnreadBytes::~UnreadBytes() {
  if (memory_ != nullptr) munmap(memory_, sizeof(Cursor) + size_);
}

// A single byte past the offset may be the peer's FIN, which the kernel counts too, and not a resent byte.
bool UnreadBytes::is_superseded(int fd) const {
  if (!due_at_) return false;
  const std::uint64_t arrived = tcp::bytes_arrived(fd);
  if (arrived != *due_at_ + 1 || size_ > 1) return arrived > *due_at_ + 1;
  return (tcp::events(fd) & tcp::kHungUp) != POLLRDHUP || tcp::bytes_arrived(fd) != arrived;
}

std::size_t UnreadBytes::left(int fd) const {
  const bool is_in_force =
      !due_at_ || ((tcp::events(fd) & tcp::kHungUp) != 0 && tcp::bytes_arrived(fd) >= *due_at_ && !is_superseded(fd));
  return is_in_force ? size_ - cursor().load() : 0;
}

ssize_t UnreadBytes::read(int fd, Buffers& into, int flags) {
  if (left(fd) == 0 || tcp::unread(fd) != 0) return 0;
  std::size_t start = cursor().load(), size = 0;
  do {
    size = std::min(size_ - start, into.left());
    if ((flags & MSG_TRUNC) == 0 && !Buffers{into}.fill_from(bytes() + start, size)) return -EFAULT;
  } while ((flags & MSG_PEEK) == 0 && !cursor().compare_exchange_weak(start, start + size));
  into.skip(size);
  return static_cast<ssize_t>(size);
}

bool replay(int fd, const IpAddress& peer, UnreadBytes* saved, bool has_pending_error) {
  const std::size_t in_kernel = tcp::unread(fd), in_saved = saved != nullptr ? saved->left(fd) : 0;
  const std::unique_ptr<std::byte[]> bytes{new (std::nothrow) std::byte[in_kernel + in_saved]};
  if (!bytes) return false;
  iovec first{bytes.get(), in_kernel};
  if (in_kernel != 0 && tcp::receive(fd, {&first, 1}, 0) != static_cast<ssize_t>(in_kernel)) return false;
  const iovec second{bytes.get() + in_kernel, in_saved};
  Buffers room{{&second, 1}};
  const std::size_t size = in_kernel + (saved != nullptr ? saved->read(fd, room, 0) : 0);
  return send_from_listener(fd, peer, {bytes.get(), size}, (tcp::events(fd) & POLLERR) != 0 || has_pending_error);
}

}  // namespace verbena::stream
