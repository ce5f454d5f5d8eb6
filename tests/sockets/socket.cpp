#include "sockets/socket.hpp"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/tcp.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <future>

namespace verbena::test {
namespace {

constexpr std::size_t kLargestCall = 100'000;

Socket without_delay(int fd) {
  const Socket socket{checked(fd)};
  socket.set_option(IPPROTO_TCP, TCP_NODELAY, 1);
  return socket;
}

tcp_info kernels_view_of(int fd) {
  tcp_info info{};
  socklen_t length = sizeof info;
  checked(syscall(SYS_getsockopt, fd, IPPROTO_TCP, TCP_INFO, &info, &length));
  return info;
}

[[noreturn]] void stopped_short(const char* verb, std::size_t left, long result) {
  give_up(std::string{verb} + " stopped with " + std::to_string(left) + " bytes to go: " +
          (result == 0 ? "end of file" : std::generic_category().message(static_cast<int>(-result))));
}

}  // namespace

void start_watchdog() { alarm(3 * kTimeout.count()); }

Address Address::of(const char* ip, std::uint16_t port) {
  Address address;
  auto& four = reinterpret_cast<sockaddr_in&>(address.storage);
  auto& six = reinterpret_cast<sockaddr_in6&>(address.storage);
  const bool is_four = inet_pton(AF_INET, ip, &four.sin_addr) == 1;
  if (!is_four && inet_pton(AF_INET6, ip, &six.sin6_addr) != 1) give_up(std::string{ip} + " is no address");
  four.sin_family = is_four ? AF_INET : AF_INET6;
  four.sin_port = htons(port);
  address.length = is_four ? sizeof four : sizeof six;
  return address;
}

bool Address::operator==(const Address& other) const {
  return length == other.length && std::memcmp(get(), other.get(), length) == 0;
}

Listener Listener::at(Address address, int flags) {
  const int fd = checked(socket(address.storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC | flags, 0));
  must(bind(fd, address.get(), address.length));
  must(listen(fd, SOMAXCONN));
  must(getsockname(fd, address.get(), &address.length));
  return {fd, address};
}

Socket Socket::connect_to(const Address& address) {
  Socket socket = without_delay(::socket(address.storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  must(connect(socket.fd, address.get(), address.length));
  socket.outgoing.seed = 2;
  return socket;
}

Socket Socket::accept_from(const Listener& listener, int flags) {
  Socket{listener.fd}.await(POLLIN);
  Socket socket = without_delay(accept4(listener.fd, nullptr, nullptr, SOCK_CLOEXEC | flags));
  socket.incoming.seed = 2;
  return socket;
}

long Socket::count_sent(long result) {
  result = outcome(result);
  if (result > 0) outgoing.start += result;
  return result;
}

long Socket::count_received(const char* bytes, long result, int flags) {
  result = outcome(result);
  if (result <= 0) return result;
  const auto wrong = incoming.first_difference({bytes, static_cast<std::size_t>(result)});
  if (wrong && (flags & MSG_TRUNC) == 0) give_up("byte " + std::to_string(incoming.start + *wrong) + " is wrong");
  if ((flags & MSG_PEEK) == 0) incoming.start += result;
  return result;
}

long Socket::try_send(std::size_t size, int flags) {
  const std::string bytes = outgoing.bytes(size);
  return count_sent(::send(fd, bytes.data(), size, flags));
}

long Socket::try_receive(std::size_t size, int flags) {
  std::string bytes(size, '\0');
  return count_received(bytes.data(), recv(fd, bytes.data(), size, flags), flags);
}

void Socket::send(std::size_t size) {
  start_watchdog();
  while (size > 0) {
    const long sent = try_send(std::min(size, kLargestCall), MSG_NOSIGNAL);
    if (sent == -EAGAIN) await(POLLOUT);
    if (sent <= 0 && sent != -EAGAIN) stopped_short("sending", size, sent);
    size -= std::max(sent, 0L);
  }
}

void Socket::receive(std::size_t size) {
  start_watchdog();
  while (size > 0) {
    const long received = try_receive(std::min(size, kLargestCall), 0);
    if (received == -EAGAIN) await(POLLIN);
    if (received <= 0 && received != -EAGAIN) stopped_short("receiving", size, received);
    size -= std::max(received, 0L);
  }
}

void Socket::exchange(std::size_t size) {
  auto sending = std::async(std::launch::async, [&] { send(size); });
  receive(size);
  sending.get();
}

std::size_t Socket::fill() {
  const std::uint64_t start = outgoing.start;
  for (;;) {
    const long sent = try_send(kLargestCall);
    if (sent == -EAGAIN && readiness(POLLOUT) == 0) return outgoing.start - start;
    if (sent <= 0 && sent != -EAGAIN) stopped_short("filling", kLargestCall, sent);
  }
}

long Socket::receive_to_the_end() {
  for (;;) {
    const long received = try_receive(kLargestCall, 0);
    if (received <= 0) return received;
  }
}

long Socket::echo() {
  for (;;) {
    const long received = try_receive(kLargestCall, 0);
    if (received <= 0) return received;
    send(received);
  }
}

void Socket::move_with_echo() {
  const auto round_trip = [this] {
    send(100);
    receive(100);
  };
  repeat_until_moved(round_trip, [this] { return received_by_tcp(); });
}

short Socket::readiness(short events, int timeout_ms) const {
  pollfd entry{.fd = fd, .events = events};
  const int count = checked(poll(&entry, 1, timeout_ms));
  if (count != (entry.revents != 0 ? 1 : 0)) give_up("poll counted " + std::to_string(count));
  return entry.revents;
}

void Socket::await(short events) const {
  if (readiness(events, kTimeoutMs) == 0) give_up("poll did not report " + std::to_string(events));
}

int Socket::unread() const {
  int count = -1;
  must(ioctl(fd, FIONREAD, &count));
  return count;
}

void Socket::await_unread(std::size_t size) const {
  if (eventually([&] { return unread() == static_cast<int>(size); })) return;
  give_up("FIONREAD says " + std::to_string(unread()) + ", not " + std::to_string(size));
}

int Socket::take_error() const {
  int error = -1;
  socklen_t length = sizeof error;
  must(getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &length));
  return error;
}

void Socket::set_blocking(bool blocks) const { must(fcntl(fd, F_SETFL, blocks ? 0 : O_NONBLOCK)); }

void Socket::close() { must(::close(std::exchange(fd, -1))); }

void Socket::reset() {
  set_option(SOL_SOCKET, SO_LINGER, linger{.l_onoff = 1, .l_linger = 0});
  close();
}

std::uint64_t Socket::received_by_tcp() const { return kernels_view_of(fd).tcpi_bytes_received; }
std::uint64_t Socket::sent_by_tcp() const { return kernels_view_of(fd).tcpi_bytes_sent; }

}  // namespace verbena::test
