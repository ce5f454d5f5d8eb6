#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <vector>

#include "base/function_ref.hpp"
#include "linux/stream/protocol.hpp"
#include "os/fd.hpp"

namespace verbena::stream {

class Link;

// What all links of a process share: a protection domain, one completion queue with its channel, and the file that
// holds their rings. Every call but open() and close() needs the guard.
class LinkResources {
 public:
  static constexpr std::uint32_t kMaxLinks = 512;
  static constexpr std::uint32_t kSendDepth = 64;

  // A link's share of the file.
  struct Slot {
    std::uint32_t key;  // Names the link in work requests. It is not soon used again.
    os::Mapping memory;
  };

  Status open(ibv_context* context);  // Call close() even if it fails.

  ibv_pd* pd() const { return pd_; }
  ibv_cq* cq() const { return cq_; }
  int channel_fd() const { return channel_->fd; }
  std::size_t link_count() const { return count_; }

  Result<Slot> add(Link& link);
  void remove(std::uint32_t key);

  // Gives each completion to its link.
  void poll();
  // Links that have had news since they were last taken.
  void schedule(Link& link);
  bool has_scheduled() const { return !scheduled_.empty(); }
  Link* take_scheduled();

  // Makes the channel readable at the next completion, or only at the next that a peer has called urgent.
  void arm(bool solicited_only);
  void take_events();
  // Polls; and unless that has satisfied `is_done`, sleeps for a moment or until a completion, and polls again.
  void sleep_unless(FunctionRef<bool()> is_done);

  void close();  // Once it has no links.
  void close_in_child();

 private:
  ibv_pd* pd_ = nullptr;
  ibv_comp_channel* channel_ = nullptr;
  ibv_cq* cq_ = nullptr;
  os::Fd rings_;
  std::uint32_t count_ = 0;
  std::uint32_t additions_ = 0;
  std::array<Link*, kMaxLinks> links_{};
  std::vector<Link*> scheduled_;
};

// For a verb that returns null, and for a verb or a call of the RDMA CM that returns a number.
inline Status checked(const char* call, const void* made) {
  return made != nullptr ? Status{} : Error::from_errno(call);
}
inline Status checked(const char* call, int code) {
  if (code > 0) errno = code;
  return code == 0 ? Status{} : Error::from_errno(call);
}

}  // namespace verbena::stream
