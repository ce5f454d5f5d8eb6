#include "linux/stream/inbound.hpp"

namespace verbena::stream {
namespace {

constexpr auto kReadPositionTimeout = std::chrono::milliseconds{100};

}  // namespace

void Inbound::invite() {
  const auto offset = tcp::bytes_read(fd_);
  if (!offset) return;
  tcp_read_ = *offset;
  link_.set_word(Word::invitation, ++segment_);
  link_.flush();
}

bool Inbound::refresh() {
  const bool has_changed = read_peer_words();
  if (!has_ended_) [[likely]]
    return has_changed;
  return drop_repeats() || has_changed;
}

bool Inbound::read_peer_words() {
  if (!has_invited() || has_ended_ || ignores_peer_) return false;
  const std::uint64_t phase = link_.peer_word(Word::phase);
  if (phase < phase_word(segment_, Phase::open)) return false;
  const bool has_begun = !std::exchange(has_segment_, true);
  has_ended_ = phase >= phase_word(segment_, Phase::ended);
  if (has_begun || has_ended_) offset_ = link_.peer_word(Word::tcp_offset);
  if (has_ended_) resent_from_ = link_.peer_word(Word::resent_from);
  const std::uint64_t placed = link_.placed();
  if (placed - consumed_ > kRingSize || (has_ended_ && resent_from_ > placed)) [[unlikely]] {
    is_corrupt_ = ignores_peer_ = true;
    has_segment_ = has_ended_ = false;
    return true;
  }
  placed_ = placed;
  return has_begun || has_ended_;
}

void Inbound::end_abruptly() {
  read_peer_words();
  ignores_peer_ = true;
  if (!has_segment_ || has_ended_) return;
  has_ended_ = true;
  resent_from_ = placed_;
  drop_repeats();
}

// The ring stays the source even once TCP repeats it, because the writer may die before it has repeated it all.
bool Inbound::drop_repeats() {
  if (tcp_read_ < offset_) return false;
  const std::uint64_t wanted = offset_of(std::max(consumed_, resent_from_));
  const std::size_t dropped = tcp_read_ < wanted ? tcp::discard(fd_, wanted - tcp_read_) : 0;
  tcp_read_ += dropped;
  if (consumed_ != placed_ || tcp_read_ < wanted) return dropped != 0;
  finish_segment();
  return true;
}

void Inbound::finish_segment() {
  has_segment_ = has_ended_ = false;
  consumed_ = placed_;
  unreported_ = 0;
  if (ignores_peer_ || link_.peer_may_hang_up()) {
    ignores_peer_ = true;
    return;
  }
  set_consumed_word();
  link_.set_word(Word::invitation, ++segment_);
  link_.flush();
}

ssize_t Inbound::read(Buffers& into, int flags) {
  refresh();
  if ((flags & MSG_PEEK) != 0) [[unlikely]]
    return peek(into, flags);
  std::size_t total = 0;
  do {
    const ssize_t count = read_next(into, flags, total == 0);
    if (count <= 0 && total == 0) return count;
    if (count <= 0) break;
    total += count;
  } while (into.left() != 0);

  unreported_ = has_segment_ && !has_ended_ ? unreported_ + total : 0;
  if (unreported_ >= kCreditStep && !link_.peer_has_left()) {
    unreported_ = 0;
    set_consumed_word();
    link_.set_word(Word::tcp_read, tcp_read_);
    link_.flush();
  }
  return static_cast<ssize_t>(total);
}

// The end of the stream and errors are left for a call that has read nothing.
ssize_t Inbound::read_next(Buffers& into, int flags, bool is_first) {
  for (;;) {
    if (in_ring() != 0 && tcp_read_ >= offset_) return read_ring(into, flags);
    if (is_in_ring() && (tcp_is_quiet || !is_first)) return -EAGAIN;

    // The writer sets its words before it sends on TCP. So, read after the kernel's state, they explain all of that.
    const short events = is_first ? tcp::events(fd_) : short{POLLIN};
    if (is_first) tcp_is_quiet = (events & ~POLLOUT) == 0;
    const std::size_t waiting = (events & POLLIN) != 0 ? tcp::unread(fd_) : 0;
    link_.poll();
    if (refresh() || (in_ring() != 0 && tcp_read_ >= offset_)) continue;

    if (is_in_ring() && is_tcp_ambiguous()) return -EAGAIN;
    const bool awaits_repeats = has_ended_ && tcp_read_ >= offset_;
    if (waiting != 0 && !awaits_repeats) {
      return read_tcp(into, has_segment_ && tcp_read_ < offset_ ? std::min(waiting, offset_ - tcp_read_) : waiting,
                      flags);
    }
    if (!is_first || (events & tcp::kHungUp) == 0) return -EAGAIN;
    if (!awaits_repeats) return read_tcp(into, 1, flags);
    finish_segment();
  }
}

// With the read position the writer can tell whether this process has died with bytes unread, and what to resend.
void Inbound::report_position() {
  if (has_ended_ || link_.peer_has_left() || (in_ring() != 0 && !is_shared_)) return;
  link_.write_read_position(consumed_);
  if (is_shared_) link_.await_acknowledgement(kReadPositionTimeout, fd_);
}

ssize_t Inbound::read_ring(Buffers& into, int flags) {
  std::size_t size = std::min(in_ring(), into.left());
  const std::size_t start = consumed_ % kRingSize;
  const std::size_t before_wrap = std::min(size, kRingSize - start);
  if ((flags & MSG_TRUNC) != 0) {
    into.skip(size);
  } else if (!into.fill_from(link_.inbound_ring() + start, before_wrap)) {
    return -EFAULT;
  } else if (!into.fill_from(link_.inbound_ring(), size - before_wrap)) {
    size = before_wrap;
  }
  if ((flags & MSG_PEEK) != 0) return static_cast<ssize_t>(size);
  consumed_ += size;
  link_.record().rdma_received = traffic_.rdma_received += size;
  report_position();
  if (has_ended_) drop_repeats();
  return static_cast<ssize_t>(size);
}

ssize_t Inbound::read_tcp(Buffers& into, std::size_t most, int flags) {
  Buffers::Window window;
  const ssize_t count = tcp::receive(fd_, into.window(window, most), flags & (MSG_PEEK | MSG_TRUNC));
  if (count <= 0) return count;
  into.skip(count);
  if ((flags & MSG_PEEK) != 0) return count;
  if (is_in_ring()) offset_ += count;  // Written by a call that the peer's switch did not see.
  tcp_read_ += count;
  traffic_.tcp_received += count;
  return count;
}

ssize_t Inbound::peek(Buffers& into, int flags) {
  // Only the kernel can show the bytes behind a segment, and it can once it has all of the segment too.
  if (has_ended_ && in_ring() != 0 && resent_from_ <= consumed_ && tcp_read_ + tcp::unread(fd_) > offset_of(placed_)) {
    drop_repeats();
    finish_segment();
  }
  const ssize_t first = read_next(into, flags, true);
  if (first <= 0 || !has_segment_ || tcp_read_ + first != offset_) return first;
  return first + std::max<ssize_t>(read_ring(into, flags), 0);
}

std::size_t Inbound::available() const {
  const std::uint64_t arrived = tcp_read_ + tcp::unread(fd_);
  if (!has_segment_ || arrived < offset_) return arrived - tcp_read_;
  const std::uint64_t end = std::max(has_ended_ ? offset_of(placed_) : offset_, tcp_read_);
  return (std::max(offset_, tcp_read_) - tcp_read_) + in_ring() + (std::max(arrived, end) - end);
}

bool Inbound::is_readable(short tcp_events) const {
  if (has_segment_ && tcp_read_ >= offset_) {
    if (in_ring() != 0) return true;
    if (has_ended_) return (tcp_events & (POLLRDHUP | POLLHUP)) != 0;
  }
  return (tcp_events & POLLIN) != 0;
}

// For a reader that has set kHasLeft.
Inbound::ResendState Inbound::resend_state() const {
  if (!has_segment_) return ResendState::complete;
  if (has_ended_) {
    if (resent_from_ > consumed_) return ResendState::resend_is_due;  // The link broke, so none will come.
    return consumed_ == resent_from_ || tcp_read_ >= offset_of(consumed_) ? ResendState::complete
                                                                          : ResendState::peer_is_busy;
  }
  if (link_.peer_word(Word::phase) >= phase_word(segment_, Phase::ending)) return ResendState::peer_is_busy;
  return in_ring() == 0 ? ResendState::complete : ResendState::resend_is_due;
}

bool Inbound::resend_has_begun() const { return tcp_read_ + tcp::unread(fd_) > offset_; }

bool Inbound::resend_is_short() const {
  return has_ended_ && in_ring() != 0 && tcp_read_ + tcp::unread(fd_) < offset_of(placed_);
}

}  // namespace verbena::stream
