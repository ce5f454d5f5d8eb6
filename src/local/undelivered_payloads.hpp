// The receive buffers of the payloads that one QP has put in a completion ring, and that the owner may not have copied
// out yet. A later request of the QP must not touch those bytes until then, or it would overtake the SEND.
#pragma once

#include "local/peer.hpp"

namespace verbena::local {

class UndeliveredPayloads {
 public:
  // Call it before a payload goes into `ring`. False if earlier ones still wait in another ring, as they can with XRC.
  bool follow(const std::shared_ptr<Peer>& peer, const shm::QueueRef& via, const std::shared_ptr<RingWriter>& ring) {
    return (ring == ring_ && via == via_) || change_ring(peer, via, ring);
  }

  // Records the entry that has just been published. Needs the ring's lock.
  void add(os::AddressRange target) {
    Payload& oldest = recent_[added_++ % recent_.size()];
    if (added_ > recent_.size()) {
      older_ = {{std::min(older_.target.begin, oldest.target.begin), std::max(older_.target.end, oldest.target.end)},
                oldest.entry};
    }
    oldest = {target, ring_->produced()};
  }

  bool overlaps(const Peer& peer, os::AddressRange range) {
    return added_ != 0 && &peer == peer_.get() && check_overlap(range);
  }
  bool overlaps(const Peer& peer, const device::Buffers& buffers) {
    return std::ranges::any_of(buffers, [&](const device::Buffer& buffer) { return overlaps(peer, buffer.range()); });
  }

  void ask_for_delivery() const { peer_->view().notify_cq(ring_->cq()); }

 private:
  struct Payload {
    os::AddressRange target{~std::uint64_t{0}, 0};
    std::uint32_t entry = 0;  // The ring entry's number plus one.
  };

  [[gnu::noinline]] bool change_ring(const std::shared_ptr<Peer>& peer, const shm::QueueRef& via,
                                     const std::shared_ptr<RingWriter>& ring);
  [[gnu::noinline]] bool check_overlap(os::AddressRange range);
  bool any_waits_in(os::AddressRange range);

  std::uint64_t added_ = 0;  // Counted since all payloads were last known to be delivered.
  std::shared_ptr<RingWriter> ring_;
  shm::QueueRef via_{shm::QueueId::none(), 0};
  std::array<Payload, 8> recent_;
  Payload older_;  // Spans all earlier payloads, and has the newest of their entries.
  std::shared_ptr<Peer> peer_;
  std::uint32_t misses_ = 0;
};

}  // namespace verbena::local
