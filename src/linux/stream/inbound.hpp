// The reading half of a stream. It joins what comes over TCP and what comes through the ring into one run of bytes: TCP
// up to the segment's offset, then the segment, and then TCP again, less the bytes of the segment that were resent.
#pragma once

#include "linux/stream/buffers.hpp"
#include "linux/stream/link.hpp"
#include "linux/stream/socket.hpp"

namespace verbena::stream {

class Inbound {
 public:
  // Whether a reader that is leaving can rely on the kernel for the rest of the stream, and if not, what it waits for.
  enum class ResendState : std::uint8_t { complete, resend_is_due, peer_is_busy };

  Inbound(Link& link, const int& fd, Traffic& traffic, bool is_shared)
      : link_(link), fd_(fd), traffic_(traffic), is_shared_(is_shared) {}

  bool has_invited() const { return segment_ != 0; }
  // Lets the peer use the ring. From here on, every read of the socket must be this object's.
  void invite();

  // Reads the peer's words, and drops resent bytes that have been read. True if that changes which bytes come next.
  bool refresh();

  // Never waits. A count, 0 for the end of the stream, or a negative errno value. Knows MSG_PEEK and MSG_TRUNC.
  ssize_t read(Buffers& into, int flags);
  // What FIONREAD gives.
  std::size_t available() const;
  bool is_readable(short tcp_events) const;

  // Whether the next byte comes through the ring, with nothing behind it on TCP.
  bool is_in_ring() const { return has_segment_ && !has_ended_ && tcp_read_ >= offset_; }
  std::size_t in_ring() const { return has_segment_ ? placed_ - consumed_ : 0; }
  std::uint64_t placed() const { return placed_; }
  bool is_finished() const { return !has_segment_; }
  // The peer has broken the protocol.
  bool is_corrupt() const { return is_corrupt_; }

  // When the link of a shared socket fails, the writer resends all that it does not know to have been read, and cannot
  // say so. True if the bytes on TCP behind the segment could be either those or new ones.
  bool is_tcp_ambiguous() const {
    return is_shared_ && has_segment_ && !has_ended_ && (in_ring() != 0 || !link_.has_delivered_read_position());
  }
  // Ends the segment where it is, and ignores the peer from now on. What is in the ring stays readable.
  void end_abruptly();

  void set_consumed_word() { link_.set_word(Word::consumed, consumed_); }
  ResendState resend_state() const;
  bool resend_has_begun() const;
  // Whether the segment has ended, and the kernel lacks some of its unread bytes.
  bool resend_is_short() const;
  std::uint64_t offset() const { return offset_; }
  // Copies the ring's unread bytes, and leaves them unread.
  void peek_at_ring(Buffers& into) { read_ring(into, MSG_PEEK); }
  // While this holds, the kernel's queue may repeat bytes that have been read, or lack some that have not.
  bool is_ending() const {
    return has_segment_ && (has_ended_ || link_.peer_word(Word::phase) >= phase_word(segment_, Phase::ending));
  }

  // True while the kernel is known to have nothing to report but room to write.
  bool tcp_is_quiet = false;

 private:
  bool read_peer_words();
  bool drop_repeats();
  void finish_segment();
  std::uint64_t offset_of(std::uint64_t position) const { return offset_ + (position - resent_from_); }
  void report_position();
  ssize_t read_ring(Buffers& into, int flags);
  ssize_t read_tcp(Buffers& into, std::size_t most, int flags);
  ssize_t peek(Buffers& into, int flags);
  ssize_t read_next(Buffers& into, int flags, bool is_first);

  Link& link_;
  const int& fd_;
  Traffic& traffic_;
  bool is_shared_;
  std::uint64_t segment_ = 0;  // The one that is being read, or has been invited.
  std::uint64_t tcp_read_ = 0;
  std::uint64_t offset_ = 0;
  std::uint64_t placed_ = 0;
  std::uint64_t consumed_ = 0;
  std::uint64_t resent_from_ = 0;
  std::uint64_t unreported_ = 0;  // Bytes read since the writer was last given credit.
  bool has_segment_ = false;
  bool has_ended_ = false;
  bool ignores_peer_ = false;
  bool is_corrupt_ = false;
};

}  // namespace verbena::stream
