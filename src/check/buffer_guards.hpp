// Notices when a program writes to the buffers of its outstanding requests. There are three kinds of guard:
// - poison: the buffer of a READ is filled with a pattern until the READ starts;
// - snapshot: the buffer of a receive is compared with a copy, since a program may read it until it lets the peer send;
// - digest: a buffer that the device will read, or has written, is compared with its hash.
// A buffer that another request or a peer may rightly use has no guard.
#pragma once

#include <array>
#include <optional>

#include "check/request.hpp"

namespace verbena::check {

class BufferGuards {
 public:
  explicit BufferGuards(const Regions& regions) : regions_(regions) {}

  void on_posted(Request& request);
  void on_read_started(Request& read) { disarm(read); }
  void on_read_finished(Request& read);
  // Copies the first `length` bytes of its bounce buffer to its buffers.
  void deliver(Request& receive, std::uint32_t length);
  void forget(Request& request);

  void disarm(Request& request);
  void disarm_destinations(os::AddressRange range);  // Of receives, and of READs that have not started.
  void disarm_all(os::AddressRange range);

  // The first segment that is no longer the memory that was registered.
  static const Segment* first_unmapped(const Request& request);
  // Where the program has written, as closely as that is known.
  static std::optional<std::uint64_t> find_change(const Request& request);

  std::vector<Request*> requests_in(os::AddressRange range) const;

 private:
  using Guard = Request::Guard;

  os::RangeIndex<Request>& index_of(Guard guard) { return by_guard_[static_cast<std::size_t>(guard)]; }
  void arm(Request& request, Guard guard);
  void remove_from_index(Request& request);
  bool is_sole_user(const Request& request) const;

  const Regions& regions_;
  std::array<os::RangeIndex<Request>, 4> by_guard_;
  os::RangeIndex<Request> direct_writers_;  // READs that have not finished, and receives without a bounce buffer.
};

}  // namespace verbena::check
