// The writing half of a stream. Outside a segment it does nothing, and the program writes to the kernel. It keeps a
// copy of what the reader has not consumed, and ends a segment by resending that over TCP. So the kernel ends up with
// all unread bytes, for whichever process reads on.
#pragma once

#include <optional>
#include <span>

#include "linux/stream/link.hpp"
#include "linux/stream/socket.hpp"

namespace verbena::stream {

class Outbound {
 public:
  // A segment ends if its reader takes nothing for this long: it may be waiting for the writer, and TCP has more room.
  static constexpr auto kStallTimeout = std::chrono::milliseconds{50};

  Outbound(Link& link, const Socket& socket) : link_(link), socket_(socket), fd_(socket.fd) {}

  bool is_in_ring() const { return is_in_ring_; }
  bool is_invited() const { return link_.peer_word(Word::invitation) > segment_; }
  // Needs an invitation, and that no thread is writing to the kernel.
  bool try_to_begin();

  std::size_t room();
  // Where the next bytes go; empty if there is no room. send() takes the first `size` of them.
  std::span<std::byte> next_space(std::size_t most);
  void send(std::size_t size) { link_.send(size); }
  // Waits until they are in the peer's ring.
  void await_delivery();
  // The program has set SO_LINGER, which may have to be overridden again. See `saved_linger_`.
  void note_new_linger();

  // Notes that the program would write if there were room.
  void note_stall();
  bool is_stalled() const { return stalled_since_.has_value(); }
  // Ends the stall, and returns true, if there is room again.
  bool has_regained_room();
  void end_if_stalled(os::Instant now);

  // Each of these ends the segment, and resets the connection if that could lose or repeat bytes.
  void end();
  void end_as_peer_has_left();
  void end_as_link_has_failed();
  // Whether this process's death would now lose bytes.
  bool resets_on_close() const { return saved_linger_.has_value(); }

 private:
  std::uint64_t within_copy(std::uint64_t position) const;
  std::uint64_t credit() const { return within_copy(link_.peer_word(Word::consumed)); }
  void reset_for_dead_peer(std::uint64_t unread_from);
  std::uint64_t reader_progress() const { return link_.peer_word(Word::consumed) + link_.peer_word(Word::tcp_read); }
  bool publish_phase(Phase phase);
  void resend_from(std::uint64_t position);
  void return_to_tcp();
  void arm_reset_on_close();
  void disarm_reset_on_close();

  Link& link_;
  const Socket& socket_;
  const int& fd_;
  bool is_in_ring_ = false;
  bool waits_for_tcp_ = false;
  std::uint64_t segment_ = 0;
  std::uint64_t start_ = 0;
  std::uint64_t delivered_ = 0;
  // While this process's death could lose bytes, SO_LINGER makes it reset the connection. This is the program's value.
  std::optional<linger> saved_linger_;
  std::optional<os::Instant> stalled_since_;
  std::uint64_t progress_at_stall_ = 0;
  os::Instant began_{};
  os::Instant backoff_until_{};
  os::Duration backoff_{};
};

}  // namespace verbena::stream
