#pragma once

#include <infiniband/verbs.h>

#include <map>
#include <mutex>
#include <optional>

#include "device/object.hpp"
#include "os/doorbell.hpp"

namespace verbena::device {

class CompletionQueue;

// Events are counted in their CQs' records; the descriptor is a doorbell with one ring for each, naming the CQ.
// Thread-safe.
class CompletionChannel final : public ibv_comp_channel, public Object {
 public:
  explicit CompletionChannel(Context& owner);
  Status open();

  const os::Doorbell& doorbell() const { return *doorbell_; }

  void attach(CompletionQueue& cq);
  void detach(CompletionQueue& cq);  // Its events that have not been taken go with it.

  // See CompletionQueue::announce_leftovers.
  void note_leftovers() { has_leftovers_.store(true, std::memory_order_relaxed); }
  // See CompletionQueue::explain_overlooked.
  void count_overlooked(bool is_one_more) { overlooked_ += is_one_more ? 1 : -1; }
  void before_waiting();
  bool is_nonblocking() const;

  // The CQ whose event a ring announced, or null if there is none after all.
  CompletionQueue* take_event(std::uint32_t ring);
  // For when a process may have died between counting an event and ringing.
  void repair_rings_for(const CompletionQueue& cq);

 private:
  struct Member {
    CompletionQueue* cq;
    std::uint32_t events_taken;

    std::uint32_t events_waiting() const;
  };

  bool would_sleep() const;
  void ring_afresh(std::uint32_t first_cq);

  std::optional<os::Doorbell> doorbell_;
  std::mutex mutex_;
  std::map<std::uint32_t, Member> members_;
  std::uint32_t lost_rings_seen_ = 0;
  bool has_unrung_events_ = false;
  std::atomic<bool> has_leftovers_{false};
  std::atomic<int> overlooked_{0};
};

}  // namespace verbena::device
