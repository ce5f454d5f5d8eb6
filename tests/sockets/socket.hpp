// TCP sockets for tests. Each sends a known pattern, and checks every byte that it receives.
#pragma once

#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <source_location>
#include <span>

#include "support/checks.hpp"
#include "support/memory.hpp"

namespace verbena::test {

inline constexpr int kTimeoutMs = std::chrono::milliseconds{kTimeout}.count();
inline constexpr short kAllEvents = POLLIN | POLLOUT | POLLPRI | POLLRDHUP;

// A call's result, or its errno negated.
inline long outcome(long result) { return result < 0 ? -errno : result; }

// For a call that returns a number that is not negative, or else -1.
template <class Number>
Number checked(Number result, std::source_location where = std::source_location::current()) {
  if (result < 0) must(-1, where);
  return result;
}

// Ends this process if a call hangs, so that its test fails and the others still run. Starting it again puts that off.
void start_watchdog();

// Repeats `transfer` until a count of the bytes that TCP has carried stays the same across it.
template <class Transfer, class Count>
void repeat_until_moved(const Transfer& transfer, const Count& tcp_bytes) {
  const bool has_moved = eventually([&] {
    const std::uint64_t before = tcp_bytes();
    transfer();
    return tcp_bytes() == before;
  });
  if (!has_moved) give_up("the connection stayed on TCP");
}

struct Address {
  sockaddr_storage storage{};
  socklen_t length = sizeof storage;

  static Address of(const char* ip, std::uint16_t port = 0);
  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
  std::uint16_t port() const { return ntohs(reinterpret_cast<const sockaddr_in*>(&storage)->sin_port); }
  bool operator==(const Address& other) const;
};

struct Listener {
  int fd = -1;
  Address address;

  static Listener at(Address address, int flags = 0);
};

// One end of a connection, with its place in both streams. Whatever it receives must be what the other end has sent.
struct Socket {
  int fd = -1;
  Pattern outgoing{1}, incoming{1};

  static Socket connect_to(const Address& address);
  static Socket accept_from(const Listener& listener, int flags = 0);

  // All of `size`, whether or not the socket blocks.
  void send(std::size_t size);
  void receive(std::size_t size);
  void exchange(std::size_t size);  // Both at once, in two threads.
  std::size_t fill();               // Sends until the socket takes no more and is not writable. Returns how much.
  long receive_to_the_end();        // Returns 0 or a negated errno.
  long echo();                      // Answers each byte with one, to the end. Returns the same.
  void move_with_echo();            // Makes round trips with such a peer until they pass the kernel by.
  long try_receive(std::size_t size, int flags = MSG_DONTWAIT);
  long try_send(std::size_t size, int flags = MSG_DONTWAIT | MSG_NOSIGNAL);

  // For a test that makes the call itself. They pass its outcome on.
  long count_sent(long result);
  long count_received(const char* bytes, long result, int flags = 0);

  short readiness(short events = kAllEvents, int timeout_ms = 0) const;
  void await(short events) const;
  int unread() const;
  void await_unread(std::size_t size) const;
  int take_error() const;
  void set_blocking(bool blocks) const;
  template <class T>
  void set_option(int level, int name, const T& value) const {
    must(setsockopt(fd, level, name, &value, sizeof value));
  }
  void close();
  void reset();

  // What the kernel has carried, asked past the switch: evidence that does not rest on the switch's own counters.
  std::uint64_t received_by_tcp() const;
  std::uint64_t sent_by_tcp() const;
};

}  // namespace verbena::test
