// The verbs objects that all links of a process share: a protection domain, and one completion queue with its channel.
// Also the memfd that holds their rings. Every call but open() and close() needs the lock.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <vector>

#include "base/function_ref.hpp"
#include "linux/stream/protocol.hpp"
#include "os/fd.hpp"

namespace verbena::stream {

class Link;

class LinkResources {
 public:
  static constexpr std::uint32_t kMaxLinks = 512;
  static constexpr std::uint32_t kSendDepth = 64;

  // A link's share of the file.
  struct Slot {
    std::uint32_t key;  // Identifies the link in wr_id. It is not reused soon.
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
  // The queue of links that have had a completion or an error, and whose streams have yet to act on it.
  void schedule(Link& link);
  bool has_scheduled() const { return !scheduled_.empty(); }
  Link* take_scheduled();

  // Makes the channel readable at the next completion, or only at the next solicited one.
  void arm(bool solicited_only);
  void take_events();
  // Polls. Unless `is_done` then holds, sleeps until a completion or for 1 ms, and polls again.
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

// Turn the result of a verb or a system call, a pointer or a number, into a Status.
inline Status checked(const char* call, const void* made) {
  return made != nullptr ? Status{} : Error::from_errno(call);
}
inline Status checked(const char* call, int code) {
  if (code > 0) errno = code;
  return code == 0 ? Status{} : Error::from_errno(call);
}

}  // namespace verbena::stream
