// A TCP connection while it has a link: one byte stream in each direction, made of the ring's bytes and TCP's. No call
// waits for the peer's program.
#pragma once

#include "linux/stream/inbound.hpp"
#include "linux/stream/outbound.hpp"

namespace verbena::stream {

class Stream {
 public:
  enum class LeaveResult : std::uint8_t {
    pending,
    complete,      // The kernel has, or will have, every unread byte and no other.
    overdue,       // The peer has been told to resend, but seems to be stopped.
    only_in_ring,  // The peer is dead or has reset, and some unread bytes are only in the ring.
    lost,          // The connection has been reset.
  };

  Stream(Link& own_link, const Socket& own_socket, Traffic& traffic);

  // As Inbound::read().
  ssize_t read(Buffers& into, int flags);

  // Acts on the peer's words and on a failed link. Returns the poll events that are new.
  short progress();
  // Like progress(), after the kernel has reported these events for the socket.
  short on_tcp_events(short events);
  // As poll() would report, though it may leave out what is not wanted.
  short readiness(short wanted);
  std::size_t available();

  // Whether the link is disconnected, and nothing is left in either ring.
  bool is_drained() const { return is_disconnected() && in.is_finished() && !out.is_in_ring(); }
  bool is_disconnected() const { return link.has_failed() || link.peer_has_left(); }

  void shut_down_writing();

  // To give up the link, call the first, and then the second until it is no longer pending. Other streams must make
  // progress meanwhile. Unless the socket is closing, its unread bytes have to reach the kernel.
  void begin_to_leave(bool is_closing);
  LeaveResult continue_leaving(bool is_closing);
  bool is_leaving() const { return leaving_since_.has_value(); }

  void read_options();

  const Socket socket;
  Link& link;
  Inbound in;
  Outbound out;
  bool is_nonblocking = false;
  bool has_shut_down = false;
  std::optional<os::Duration> receive_timeout;
  std::optional<os::Duration> send_timeout;

 private:
  void handle_disconnect();
  bool has_hung_up_at_segment();
  bool notice_death(short tcp_events);
  void update_consistency();
  short stable_tcp_events();

  const int& fd_;
  std::uint64_t placed_at_last_progress_ = 0;
  std::optional<os::Instant> leaving_since_;
  bool peer_knows_of_leaving_ = false;
};

}  // namespace verbena::stream
