#pragma once

#include "device/key_rules.hpp"
#include "local/peer.hpp"

namespace verbena::local {

// A peer's receive queue or SRQ and the lane to its CQ, as found during one visit. It holds for later visits while the
// status of the QP, or of the XRC SRQ, stays the same.
class Receiver {
 public:
  [[gnu::noinline]] static Result<Receiver> of_qp(Peer& peer, std::uint32_t qp_number);
  static Result<Receiver> of_xrc_srq(Peer& peer, std::uint32_t srq, std::uint32_t qp_number);

  const device::Domain& domain() const { return domain_; }
  LaneWriter& lane() const { return *lane_; }
  std::uint32_t own_queue_slots() const { return qp_ != nullptr ? qp_->receive_ring.slots : 0; }

  // The request that the next message goes into, or null if none is posted. It is the same one until consume().
  const device::ReceiveRequest* next(std::uint32_t own_slot) {
    if (srq_number_ == 0) [[likely]]
      return ring_.posted(qp_->receives_taken.load(std::memory_order_relaxed));
    if (!claim_) claim_ = srq_.claim(own_slot, qp_number_);
    return claim_ ? &srq_.at(*claim_) : nullptr;
  }
  // The message will take more than this visit, so the owner must be able to flush the request.
  void hold() const {
    if (claim_ && qp_ != nullptr) qp_->unfinished_srq_request.store(*claim_ + 1);
  }
  // Hands back a request of an SRQ that no message will complete.
  void abandon(std::uint32_t own_slot);
  bool has_claim() const { return claim_.has_value(); }
  std::uint16_t claim() const { return static_cast<std::uint16_t>(claim_.value_or(0)); }

  LaneEntry::Header header_for(std::uint32_t opcode, std::uint32_t send_flags, std::uint32_t length,
                               std::uint32_t immediate, std::uint32_t source_qp) const {
    return {.length = length,
            .immediate = device::kOperations[opcode].receive_flags != 0 ? immediate : 0,
            .qp_number = qp_number_,
            .source_qp = source_qp,
            .srq = srq_number_,
            .srq_request = claim(),
            .opcode = static_cast<std::uint8_t>(opcode),
            .flags = static_cast<std::uint8_t>((send_flags & IBV_SEND_SOLICITED) != 0 ? LaneEntry::kSolicited : 0)};
  }
  LaneEntry::Header header_for(const device::SendRequest& request, std::uint32_t source_qp) const {
    return header_for(request.operation - device::kOperations.data(), request.flags, request.length, request.immediate,
                      source_qp);
  }

  // Once its arrival is published. A connected QP has one sender; a UD QP has many, who only count the requests and
  // leave it to the owner to match them with datagrams.
  void consume(bool is_only_sender) {
    if (srq_number_ != 0) [[unlikely]] {
      if (is_only_sender && qp_ != nullptr) qp_->unfinished_srq_request.store(0, std::memory_order_relaxed);
      return claim_.reset();
    }
    std::uint32_t taken = 0;
    if (is_only_sender) {
      taken = qp_->receives_taken.load(std::memory_order_relaxed) + 1;
      qp_->receives_taken.store(taken, std::memory_order_relaxed);
    } else {
      taken = qp_->receives_taken.fetch_add(1) + 1;
    }
    prefetch_to_read(&ring_.at(taken));
    prefetch_to_read(&ring_.at(taken + kReadAhead));
  }

 private:
  static constexpr std::uint32_t kReadAhead = 12;

  Status attach_srq(Peer& peer, std::uint32_t srq);
  Status attach_lane(Peer& peer, std::uint32_t cq);

  device::QpRecord* qp_ = nullptr;  // Null for XRC.
  device::ReceiveRing ring_;
  device::Domain domain_{};
  std::shared_ptr<LaneWriter> lane_;
  std::uint32_t qp_number_ = 0;
  std::uint16_t srq_number_ = 0;  // Its index plus one.
  std::optional<std::uint32_t> claim_;
  device::SrqRing srq_;
};

}  // namespace verbena::local
