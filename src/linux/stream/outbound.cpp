#include "linux/stream/outbound.hpp"

#include "os/backoff.hpp"

namespace verbena::stream {
namespace {

using std::chrono::milliseconds;

// Pieces let the reader copy out while the writer copies in.
constexpr std::size_t kLongestPiece = 32 * 1024;
// The send buffer must keep room to take the ring's bytes again.
constexpr std::size_t kMostUnsentOnTcp = 64 * 1024;

constexpr milliseconds kWriteAckTimeout{100};
constexpr milliseconds kSegmentEndTimeout{2000};

// Each stall costs kStallTimeout. So if segments keep stalling this soon, the writer stays on TCP longer each time.
constexpr milliseconds kShortSegment{500};
constexpr milliseconds kShortestBackoff{50};
constexpr milliseconds kLongestBackoff{6400};

}  // namespace

bool Outbound::try_to_begin() {
  if (!link_.can_send() || link_.peer_has_left() || os::Clock::now() < backoff_until_) return false;
  const auto offset = tcp::bytes_written(fd_, socket_.is_active_side);
  if (!offset) return false;
  is_in_ring_ = waits_for_tcp_ = true;
  start_ = delivered_ = link_.sent();
  began_ = os::Clock::now();
  link_.set_word(Word::tcp_offset, *offset);
  link_.set_word(Word::phase, phase_word(++segment_, Phase::open));
  link_.flush();
  return true;
}

// Clamps a position that the peer has named to those whose bytes are still in the copy.
std::uint64_t Outbound::within_copy(std::uint64_t position) const {
  const std::uint64_t sent = link_.sent();
  return std::clamp(position, std::max(start_, sent - std::min(sent, kRingSize)), sent);
}

std::size_t Outbound::room() {
  if (waits_for_tcp_ || saved_linger_) [[unlikely]] {
    if (link_.has_delivered_all_bytes()) disarm_reset_on_close();
    waits_for_tcp_ = waits_for_tcp_ && tcp::unsent(fd_) > kMostUnsentOnTcp;
    if (waits_for_tcp_ || saved_linger_) return 0;
  }
  if (!link_.can_send()) link_.poll();
  return link_.can_send() ? kRingSize - (link_.sent() - credit()) : 0;
}

std::span<std::byte> Outbound::next_space(std::size_t most) {
  const std::size_t start = link_.sent() % kRingSize;
  return {link_.outbound_ring() + start, std::min({most, room(), kRingSize - start, kLongestPiece})};
}

// Over a network a stopped peer acknowledges nothing, and must not hold up the call. Until it does, the ring has no
// room, and the death of this process resets the connection rather than truncate the stream.
void Outbound::await_delivery() {
  if (!is_in_ring_ || saved_linger_) return;
  if (link_.await_acknowledgement(kWriteAckTimeout, fd_) || link_.has_delivered_all_bytes()) [[likely]] {
    delivered_ = link_.sent();
  } else {
    arm_reset_on_close();
  }
}

void Outbound::arm_reset_on_close() {
  if (saved_linger_) return;
  saved_linger_ = tcp::exchange_linger(fd_, tcp::kResetOnClose);
  socket_.set_inconsistent(true);
}

void Outbound::note_new_linger() {
  if (saved_linger_) saved_linger_ = tcp::exchange_linger(fd_, tcp::kResetOnClose);
}

void Outbound::disarm_reset_on_close() {
  if (saved_linger_) tcp::exchange_linger(fd_, *std::exchange(saved_linger_, std::nullopt));
}

void Outbound::note_stall() {
  if (stalled_since_ && reader_progress() == progress_at_stall_) return;
  stalled_since_ = os::Clock::now();
  progress_at_stall_ = reader_progress();
}

bool Outbound::has_regained_room() {
  if (saved_linger_ && link_.has_delivered_all_bytes()) disarm_reset_on_close();
  if (!stalled_since_ || room() < kCreditStep) return false;
  stalled_since_.reset();
  return true;
}

void Outbound::end_if_stalled(os::Instant now) {
  note_stall();
  if (now - *stalled_since_ < kStallTimeout || !link_.is_acknowledged()) return;
  const bool was_short = now - began_ < kShortSegment;
  backoff_until_ = now + (was_short ? backoff_ : os::Duration{});
  backoff_ = was_short ? std::clamp<os::Duration>(2 * backoff_, kShortestBackoff, kLongestBackoff) : os::Duration{};
  end();
}

bool Outbound::publish_phase(Phase phase) {
  link_.set_word(Word::phase, phase_word(segment_, phase));
  link_.flush();
  return link_.await_acknowledgement(kSegmentEndTimeout, fd_);
}

// In two phases, because the reader may be leaving at this moment. Either this end sees that, and resends from just
// where the reader stopped; or the reader sees Phase::ending, and waits for Phase::ended.
void Outbound::end() {
  if (!is_in_ring_) return;
  if (link_.peer_has_left()) return end_as_peer_has_left();
  if (!publish_phase(Phase::ending) && !link_.peer_has_left()) return end_as_link_has_failed();
  const std::uint64_t position = within_copy(link_.peers_read_position());
  if (position != link_.sent()) arm_reset_on_close();  // From here on the reader may leave the ring's bytes to TCP.
  if (const auto offset = tcp::bytes_written(fd_, socket_.is_active_side)) link_.set_word(Word::tcp_offset, *offset);
  link_.set_word(Word::placed, link_.sent());
  link_.set_word(Word::resent_from, position);
  if (publish_phase(Phase::ended) || link_.peer_has_left()) return resend_from(position);
  link_.fail();
  if (position != link_.sent() && !link_.peer_has_died(tcp::events(fd_))) {
    tcp::reset(fd_, Error{ETIMEDOUT, "the peer did not acknowledge its return to TCP"});
  }
  return_to_tcp();
}

void Outbound::end_as_peer_has_left() {
  if (is_in_ring_) resend_from(credit());
}

// Unacknowledged bytes may or may not have arrived. That is harmless only if the peer is dead, which TCP reports a
// moment after the link fails. TCP resets if a peer dies with bytes unread, but its kernel knows nothing of those in
// the ring, so that reset is made here. A shared socket outlives the peer, and its next user needs the bytes.
void Outbound::end_as_link_has_failed() {
  if (!is_in_ring_) return;
  link_.fail();
  link_.poll();
  const std::uint64_t position = within_copy(link_.peers_read_position());
  if (link_.peer_is_shared()) return resend_from(position);
  const bool is_delivered = link_.has_delivered_all_bytes();
  const bool has_unread = position < (is_delivered ? link_.sent() : delivered_);
  if (is_delivered && !has_unread) return return_to_tcp();
  const os::Instant deadline = os::Clock::now() + (is_delivered ? tcp::kHangUpTimeout : kSegmentEndTimeout);
  for (os::Backoff backoff; os::Clock::now() < deadline; backoff.pause()) {
    if (link_.peer_has_left()) return end_as_peer_has_left();
    if (!link_.peer_has_died(tcp::events(fd_))) continue;
    if (has_unread) reset_for_dead_peer(position);
    shutdown(fd_, SHUT_WR);  // Later writes fail, as they would once these bytes had drawn a reset.
    return return_to_tcp();
  }
  if (!is_delivered) tcp::reset(fd_, Error{ETIMEDOUT, "the queue pair failed with bytes unacknowledged"});
  return_to_tcp();
}

// A local reset would empty the receive queue, while one from the peer leaves it readable. So one unread byte is sent,
// to draw a reset from the peer's kernel for poll() to report. Reads would not show it after the FIN, hence the error.
void Outbound::reset_for_dead_peer(std::uint64_t unread_from) {
  if ((tcp::events(fd_) & (POLLERR | POLLHUP)) != 0) return;
  if (tcp::unread(fd_) == 0) return tcp::reset(fd_);
  const std::span<const std::byte> first{link_.outbound_ring() + unread_from % kRingSize, 1};
  tcp::send_all(fd_, {&first, 1});
  socket_.pending_error = ECONNRESET;
}

void Outbound::resend_from(std::uint64_t position) {
  const std::size_t size = link_.sent() - position;
  const std::size_t start = position % kRingSize;
  const std::size_t before_wrap = std::min(size, kRingSize - start);
  const std::array<std::span<const std::byte>, 2> pieces{
      {{link_.outbound_ring() + start, before_wrap}, {link_.outbound_ring(), size - before_wrap}}};
  if (size == 0 || link_.peer_will_reset()) return return_to_tcp();
  arm_reset_on_close();
  if (const int error = tcp::send_all(fd_, pieces); error == ENOBUFS) {
    tcp::reset(fd_, Error{ENOBUFS, "TCP has no room for {} unread bytes", size});
  } else if (error != 0) {
    socket_.pending_error = error;
  }
  return_to_tcp();
}

void Outbound::return_to_tcp() {
  disarm_reset_on_close();
  is_in_ring_ = false;
  stalled_since_.reset();
}

}  // namespace verbena::stream
