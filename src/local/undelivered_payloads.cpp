#include "local/undelivered_payloads.hpp"

namespace verbena::local {
namespace {

// Reading the owner's progress takes a cache line from it, so requests that touch no payload do that only now and then.
constexpr std::uint32_t kMissesBetweenReads = 64;

}  // namespace

bool UndeliveredPayloads::change_ring(const std::shared_ptr<Peer>& peer, const shm::QueueRef& via,
                                      const std::shared_ptr<RingWriter>& ring) {
  if (added_ != 0 && any_waits_in(os::kAllAddresses)) return false;
  peer_ = peer;
  via_ = via;
  ring_ = ring;
  return true;
}

bool UndeliveredPayloads::check_overlap(os::AddressRange range) {
  const auto overlaps_range = [range](const Payload& payload) { return payload.target.overlaps(range); };
  const bool is_hit = overlaps_range(older_) || std::ranges::any_of(recent_, overlaps_range);
  return (is_hit || ++misses_ % kMissesBetweenReads == 0) && any_waits_in(range);
}

bool UndeliveredPayloads::any_waits_in(os::AddressRange range) {
  const std::uint32_t consumed = ring_->read_consumed();
  // A queue that has been reset or destroyed has dropped its arrivals, and its ring may now be another's.
  const bool is_same_queue = peer_->presence().is_alive() && peer_->view().status_of(via_.queue).epoch == via_.epoch;
  const auto waits = [=](const Payload& payload) {
    return payload.entry - consumed - 1 < shm::CompletionRing::kEntries;
  };
  if (!is_same_queue || !waits(recent_[(added_ - 1) % recent_.size()])) {
    added_ = 0;
    recent_ = {};
    older_ = {};
    return false;
  }
  if (!waits(older_)) older_ = {};
  const auto is_in_the_way = [&](const Payload& payload) { return payload.target.overlaps(range) && waits(payload); };
  return is_in_the_way(older_) || std::ranges::any_of(recent_, is_in_the_way);
}

}  // namespace verbena::local
