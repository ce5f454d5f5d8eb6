#include "linux/stream/stream.hpp"

#include <fcntl.h>

#include "os/backoff.hpp"

namespace verbena::stream {
namespace {

constexpr auto kLeaveTimeout = std::chrono::seconds{2};
// A stopped peer resends when it goes on. Waiting for that only guards against its being killed first.
constexpr auto kResendTimeout = std::chrono::milliseconds{500};

}  // namespace

Stream::Stream(Link& own_link, const Socket& own_socket, Traffic& traffic)
    : socket(own_socket),
      link(own_link),
      in(own_link, socket.fd, traffic, socket.is_shared),
      out(own_link, socket),
      fd_(socket.fd) {
  read_options();
  if (socket.is_shared) link.set_flag(kIsShared);
}

ssize_t Stream::read(Buffers& into, int flags) {
  ssize_t count = in.read(into, flags);
  if (count == 0 && notice_death(tcp::events(fd_))) count = in.read(into, flags);
  update_consistency();
  return count;
}

// Tells the socket's other holders whether they could go on with it if this process died now.
void Stream::update_consistency() {
  if (socket.is_shared) [[unlikely]]
    socket.set_inconsistent(in.is_ending() || out.resets_on_close());
}

// True if the events mean that the peer has died, and that was not known before.
bool Stream::notice_death(short tcp_events) {
  if (link.peer_has_left() || has_shut_down || !link.peer_has_died(tcp_events)) [[likely]]
    return false;
  const bool is_new = !link.has_failed() || out.is_in_ring();
  link.fail();
  handle_disconnect();
  return is_new;
}

short Stream::progress() {
  if (is_leaving()) return 0;
  const bool was_in_ring = out.is_in_ring();
  in.refresh();
  if (is_disconnected() || in.is_corrupt()) [[unlikely]]
    handle_disconnect();
  short new_events = std::exchange(placed_at_last_progress_, in.placed()) != in.placed() ? POLLIN : 0;
  update_consistency();
  if (was_in_ring && (!out.is_in_ring() || out.has_regained_room())) new_events |= POLLOUT;
  return new_events;
}

void Stream::handle_disconnect() {
  if (in.is_corrupt() && !link.has_failed()) {
    tcp::reset(fd_, Error{EPROTO, "the peer has named bytes outside its ring"});
    link.fail();
  }
  link.peer_has_left() ? out.end_as_peer_has_left() : out.end_as_link_has_failed();
  link.poll();
  in.refresh();
  if (in.is_tcp_ambiguous() && !link.peer_has_left() && !has_hung_up_at_segment()) {
    tcp::reset(fd_, Error{ECONNRESET, "the queue pair of a shared socket has failed"});
  }
  in.end_abruptly();
}

// Whether TCP has ended with nothing behind the segment, as it does when the writer dies.
bool Stream::has_hung_up_at_segment() {
  const os::Instant deadline = os::Clock::now() + tcp::kHangUpTimeout;
  for (os::Backoff backoff; os::Clock::now() < deadline; backoff.pause()) {
    if ((tcp::events(fd_) & tcp::kHungUp) != 0) return !in.resend_has_begun();
  }
  return false;
}

short Stream::on_tcp_events(short events) {
  if ((events & ~POLLOUT) != 0) in.tcp_is_quiet = false;
  if (is_leaving()) return 0;
  link.poll();
  if (notice_death(events)) events = tcp::events(fd_);
  if (out.is_in_ring()) events &= ~POLLOUT;
  return static_cast<short>(events | progress());
}

// The kernel's events, polled again until the peer's words have not changed in between.
short Stream::stable_tcp_events() {
  short events = 0;
  do {
    events = tcp::events(fd_);
    link.poll();
  } while (in.refresh() || notice_death(events));
  in.tcp_is_quiet = (events & ~POLLOUT) == 0;
  return events;
}

short Stream::readiness(short wanted) {
  in.refresh();
  const bool asks_tcp = !in.tcp_is_quiet || ((wanted & ~POLLOUT) != 0 && !in.is_in_ring()) ||
                        ((wanted & POLLOUT) != 0 && !out.is_in_ring());
  const short tcp_events = asks_tcp ? stable_tcp_events() : short{0};
  short events = static_cast<short>((tcp_events & ~POLLIN) | (in.is_readable(tcp_events) ? POLLIN : 0));
  if (!out.is_in_ring() || (wanted & POLLOUT) == 0 || (tcp_events & POLLHUP) != 0) return events;
  if (out.room() >= kCreditStep) return static_cast<short>(events | POLLOUT);
  out.note_stall();
  return static_cast<short>(events & ~POLLOUT);
}

std::size_t Stream::available() {
  for (;;) {
    in.refresh();
    const std::size_t count = in.available();
    link.poll();
    if (!in.refresh()) return count;
  }
}

void Stream::shut_down_writing() {
  out.end();
  has_shut_down = true;
  if (is_disconnected()) return;
  link.set_flag(kHasShutDown);
  link.flush();
  link.await_acknowledgement(kResendTimeout, fd_);
}

void Stream::begin_to_leave(bool is_closing) {
  if (!is_disconnected()) out.end();
  if (!is_disconnected()) {
    link.poll();
    in.refresh();
    if (is_closing && in.in_ring() != 0) link.set_flag(kWillReset);
    in.set_consumed_word();
    link.leave();
    peer_knows_of_leaving_ = link.await_acknowledgement(kLeaveTimeout, fd_);
    if (!peer_knows_of_leaving_ && !link.peer_has_left()) link.fail();
  }
  if (!peer_knows_of_leaving_) handle_disconnect();
  leaving_since_ = os::Clock::now();
}

Stream::LeaveResult Stream::continue_leaving(bool is_closing) {
  const bool has_hung_up = (tcp::events(fd_) & tcp::kHungUp) != 0;
  link.poll();
  in.refresh();
  const os::Duration waited = os::Clock::now() - *leaving_since_;
  if (is_closing && in.in_ring() != 0) {
    tcp::exchange_linger(fd_, tcp::kResetOnClose);  // As TCP does when it is closed with bytes unread.
    return LeaveResult::complete;
  }
  if (has_hung_up && in.resend_is_short()) return LeaveResult::only_in_ring;
  const Inbound::ResendState resend_state = in.resend_state();
  if (resend_state == Inbound::ResendState::complete) return LeaveResult::complete;
  const bool expects_resend = resend_state == Inbound::ResendState::resend_is_due && peer_knows_of_leaving_;
  const bool has_begun = resend_state == Inbound::ResendState::resend_is_due && in.resend_has_begun();
  if (expects_resend && has_begun) return LeaveResult::complete;
  // A peer that did not acknowledge kHasLeft may still have seen it. Bytes behind the segment may then be resent or
  // new.
  if (has_hung_up && !has_begun) {
    in.end_abruptly();
    return in.in_ring() == 0 ? LeaveResult::complete : LeaveResult::only_in_ring;
  }
  if (expects_resend && waited > kResendTimeout) return LeaveResult::overdue;
  if (!has_begun && waited < (is_closing ? kResendTimeout : kLeaveTimeout)) return LeaveResult::pending;
  if (is_closing) return LeaveResult::complete;
  tcp::reset(fd_, Error{ETIMEDOUT, "the peer did not help to hand it over"});
  return LeaveResult::lost;
}

void Stream::read_options() {
  is_nonblocking = (fcntl(fd_, F_GETFL) & O_NONBLOCK) != 0;
  receive_timeout = tcp::timeout(fd_, SO_RCVTIMEO);
  send_timeout = tcp::timeout(fd_, SO_SNDTIMEO);
}

}  // namespace verbena::stream
