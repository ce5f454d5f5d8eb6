#include "linux/stream/replay.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "linux/stream/tcp.hpp"
#include "os/cancellation.hpp"
#include "os/fd.hpp"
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

}  // namespace

bool replay(int fd, const IpAddress& peer, std::span<const std::byte> bytes, bool ends_in_reset) {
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
  constexpr int kPatienceMilliseconds = 1000;
  TEMP_FAILURE_RETRY(poll(&request, 1, kPatienceMilliseconds));
  const os::Fd sender = os::fd_from(accept4, listener.get(), nullptr, nullptr, SOCK_CLOEXEC);
  const auto own = tcp::endpoints(fd), senders = tcp::endpoints(sender.get());
  if (!own || !senders || senders->peer != own->local) return false;  // A stranger may have connected first.
  if (ends_in_reset) tcp::exchange_linger(sender.get(), tcp::kResetOnClose);
  return tcp::send_all(sender.get(), {&bytes, 1}) == 0;
}

}  // namespace verbena::stream
