#pragma once

#include <array>
#include <optional>

#include "check/request.hpp"

namespace verbena::check {

// Notices when a program touches the buffers of its requests. That of a READ holds poison until the READ starts. That
// of a receive keeps its bytes, which a program may read until it lets the peer send, and a snapshot of it is kept. Of
// one that the device will read, or has written, a digest is kept. A buffer that another request or a peer may rightly
// use has no guard.
class BufferGuards {
 public:
  explicit BufferGuards(const Regions& regions) : regions_(regions) {}

  void on_posted(Request& request);
  void on_read_started(Request& read) { disarm(read); }
  void on_read_finished(Request& read);
  // Copies the first `length` bytes of its shadow to its buffers.
  void deliver(Request& receive, std::uint32_t length);
  void forget(Request& request);

  void disarm(Request& request);
  void disarm_destinations(os::AddressRange range);  // Of receives, and of READs that have not started.
  void disarm_all(os::AddressRange range);

  // The first piece that is no longer the memory that was registered.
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
  os::RangeIndex<Request> direct_writers_;  // READs that have not finished, and receives without a shadow.
};

}  // namespace verbena::check
