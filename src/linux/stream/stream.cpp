#include "linux/stream/stream.hpp"

#include <fcntl.h>

#include "os/backoff.hpp"

namespace verbena::stream {
namespace {

constexpr auto kPatienceWithPeer = std::chrono::seconds{2};
// A peer that is stopped resends when it goes on. Waiting only guards against its being killed first.
constexpr auto kPatienceForResend = std::chrono::milliseconds{500};

}  // namespace

Stream::Stream(Link& own_link, const Socket& own_socket, Traffic& traffic)
    : socket(own_socket),
      link(own_link),
      in(own_link, socket.fd, traffic, socket.is_shared),
      out(own_link, socket),
      fd_(socket.fd) {
  read_options();
  if (socket.is_shared) link.tell_flag(kIsShared);
}

ssize_t Stream::read(Buffers& into, int flags) {
  ssize_t count = in.read(into, flags);
  if (count == 0 && notice_death(tcp::events(fd_))) count = in.read(into, flags);
  review_soundness();
  return count;
}

// Whether the other holders of the socket could go on with it, were this process to die now.
void Stream::review_soundness() {
  if (socket.is_shared) [[unlikely]]
    socket.set_inconsistent(in.is_ending() || out.is_in_doubt());
}

// True if that is what the events mean, and it is news.
bool Stream::notice_death(short tcp_events) {
  if (link.peer_has_left() || has_shut_down || !link.peer_has_died(tcp_events)) [[likely]]
    return false;
  const bool is_news = !link.has_failed() || out.is_in_ring();
  link.fail();
  cut_off();
  return is_news;
}

short Stream::attend() {
  if (is_leaving()) return 0;
  const bool was_in_ring = out.is_in_ring();
  in.refresh();
  if (is_cut_off() || in.is_corrupt()) [[unlikely]]
    cut_off();
  short news = std::exchange(placed_when_attended_, in.placed()) != in.placed() ? POLLIN : 0;
  review_soundness();
  if (was_in_ring && (!out.is_in_ring() || out.has_regained_room())) news |= POLLOUT;
  return news;
}

void Stream::cut_off() {
  if (in.is_corrupt() && !link.has_failed()) {
    tcp::reset(fd_, Error{EPROTO, "the peer has named bytes outside its ring"});
    link.fail();
  }
  link.peer_has_left() ? out.end_as_peer_has_left() : out.end_as_link_has_failed();
  link.poll();
  in.refresh();
  if (in.could_be_misled() && !link.peer_has_left() && !has_hung_up_at_segment()) {
    tcp::reset(fd_, Error{ECONNRESET, "the queue pair of a shared socket has failed"});
  }
  in.end_without_notice();
}

// As after the writer's death.
bool Stream::has_hung_up_at_segment() {
  const os::Instant deadline = os::Clock::now() + tcp::kPatienceForNewsOfDeath;
  for (os::Backoff backoff; os::Clock::now() < deadline; backoff.pause()) {
    if ((tcp::events(fd_) & tcp::kHungUp) != 0) return !in.resend_has_begun();
  }
  return false;
}

short Stream::attend_to_tcp(short events) {
  if ((events & ~POLLOUT) != 0) in.tcp_is_quiet = false;
  if (is_leaving()) return 0;
  link.poll();
  if (notice_death(events)) events = tcp::events(fd_);
  if (out.is_in_ring()) events &= ~POLLOUT;
  return static_cast<short>(events | attend());
}

// What the kernel reports, at a moment since which the peer has said nothing that changes its meaning.
short Stream::look_at_tcp() {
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
  const short tcp_events = asks_tcp ? look_at_tcp() : short{0};
  short events = static_cast<short>((tcp_events & ~POLLIN) | (in.is_readable(tcp_events) ? POLLIN : 0));
  if (!out.is_in_ring() || (wanted & POLLOUT) == 0 || (tcp_events & POLLHUP) != 0) return events;
  if (out.room() >= kCreditStep) return static_cast<short>(events | POLLOUT);
  out.want_room();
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
  if (is_cut_off()) return;
  link.tell_flag(kHasShutDown);
  link.flush();
  link.await_acknowledgement(kPatienceForResend, fd_);
}

void Stream::begin_to_leave(bool is_closing) {
  if (!is_cut_off()) out.end();
  if (!is_cut_off()) {
    link.poll();
    in.refresh();
    if (is_closing && in.in_ring() != 0) link.tell_flag(kWillReset);
    in.tell_position();
    link.leave();
    peer_knows_of_leaving_ = link.await_acknowledgement(kPatienceWithPeer, fd_);
    if (!peer_knows_of_leaving_ && !link.peer_has_left()) link.fail();
  }
  if (!peer_knows_of_leaving_) cut_off();
  leaving_since_ = os::Clock::now();
}

Stream::Departure Stream::go_on_leaving(bool is_closing) {
  const bool has_hung_up = (tcp::events(fd_) & tcp::kHungUp) != 0;
  link.poll();
  in.refresh();
  const os::Duration waited = os::Clock::now() - *leaving_since_;
  if (is_closing && in.in_ring() != 0) {
    tcp::exchange_linger(fd_, tcp::kResetOnClose);  // As TCP does when it is closed with bytes unread.
    return Departure::complete;
  }
  if (has_hung_up && in.resend_is_short()) return Departure::stranded;
  const Inbound::Parting parting = in.parting();
  if (parting == Inbound::Parting::complete) return Departure::complete;
  const bool expects_resend = parting == Inbound::Parting::resend_is_due && peer_knows_of_leaving_;
  const bool has_begun = parting == Inbound::Parting::resend_is_due && in.resend_has_begun();
  if (expects_resend && has_begun) return Departure::complete;
  // A peer that was thought not to have heard may have, and then the bytes behind the segment could be either kind.
  if (has_hung_up && !has_begun) {
    in.end_without_notice();
    return in.in_ring() == 0 ? Departure::complete : Departure::stranded;
  }
  if (expects_resend && waited > kPatienceForResend) return Departure::overdue;
  if (!has_begun && waited < (is_closing ? kPatienceForResend : kPatienceWithPeer)) return Departure::pending;
  if (is_closing) return Departure::complete;
  tcp::reset(fd_, Error{ETIMEDOUT, "the peer did not help to hand it over"});
  return Departure::lost;
}

void Stream::read_options() {
  is_nonblocking = (fcntl(fd_, F_GETFL) & O_NONBLOCK) != 0;
  receive_timeout = tcp::timeout(fd_, SO_RCVTIMEO);
  send_timeout = tcp::timeout(fd_, SO_SNDTIMEO);
}

}  // namespace verbena::stream
