#pragma once

#include <optional>
#include <span>

#include "linux/stream/link.hpp"
#include "linux/stream/socket.hpp"

namespace verbena::stream {

// The writing half of a stream. Outside a segment it does nothing, and the program writes to the kernel. It keeps a
// copy of what the reader has not consumed, and a segment ends with that being sent again over TCP. So the kernel ends
// up with the whole of what is unread, for whichever process reads on.
class Outbound {
 public:
  // A reader that takes nothing for this long may be waiting for the writer, and TCP has more room than the ring.
  static constexpr auto kPatienceWithReader = std::chrono::milliseconds{50};

  Outbound(Link& link, const Socket& socket) : link_(link), socket_(socket), fd_(socket.fd) {}

  bool is_in_ring() const { return is_in_ring_; }
  bool is_invited() const { return link_.heard(Word::invitation) > segment_; }
  // Needs an invitation, and that no thread is writing to the kernel.
  bool try_to_begin();

  std::size_t room();
  // Where the next bytes go; empty if there is no room. send() takes the first `size` of them.
  std::span<std::byte> next_space(std::size_t most);
  void send(std::size_t size) { link_.send(size); }
  // Waits until they are in the peer's ring.
  void confirm();
  // The program has set SO_LINGER, which this may have borrowed.
  void note_new_linger();

  // Notes that the program would write if there were room.
  void want_room();
  bool wants_room() const { return stalled_since_.has_value(); }
  // True, once, when such room has come.
  bool has_regained_room();
  void end_if_stalled(os::Instant now);

  // Each of these returns to TCP, and resets the connection if that could leave a gap or a repeat.
  void end();
  void end_as_peer_has_left();
  void end_as_link_has_failed();
  // Whether this process's death would now lose bytes.
  bool is_in_doubt() const { return doubt_.has_value(); }

 private:
  std::uint64_t within_copy(std::uint64_t position) const;
  std::uint64_t credit() const { return within_copy(link_.heard(Word::consumed)); }
  void reset_for_dead_peer(std::uint64_t unread_from);
  std::uint64_t progress() const { return link_.heard(Word::consumed) + link_.heard(Word::tcp_read); }
  bool announce(Phase phase);
  void resend_from(std::uint64_t position);
  void return_to_tcp();
  void raise_doubt();
  void lift_doubt();

  Link& link_;
  const Socket& socket_;
  const int& fd_;
  bool is_in_ring_ = false;
  bool waits_for_tcp_ = false;
  std::uint64_t segment_ = 0;
  std::uint64_t start_ = 0;
  std::uint64_t delivered_ = 0;
  // While this process's death could lose bytes, and so has to reset the connection: the program's own SO_LINGER.
  std::optional<linger> doubt_;
  std::optional<os::Instant> stalled_since_;
  std::uint64_t progress_at_stall_ = 0;
  os::Instant began_{};
  os::Instant rests_until_{};
  os::Duration rest_{};
};

}  // namespace verbena::stream
