// The receive queue or SRQ that a responder takes requests from, as found under one hazard guard. It stays valid under
// later guards while the state word of the QP, or of the XRC SRQ, is unchanged.
#pragma once

#include "device/key_rules.hpp"

namespace verbena::device {

class ReceiveSource {
 public:
  Status open_qp(shm::ProcessView& owner, std::uint32_t qp_number);
  Status open_xrc_srq(shm::ProcessView& owner, std::uint32_t srq, std::uint32_t qp_number);

  const KeyScope& scope() const { return scope_; }
  std::uint32_t qp_number() const { return qp_number_; }
  std::uint32_t cq() const { return cq_; }
  std::uint32_t srq() const { return srq_index_; }  // Or QpRecord::kNoSrq.
  std::uint32_t own_queue_slots() const { return qp_ != nullptr ? qp_->receive_ring.slots : 0; }

  // The request that the next message goes into, or null if none is posted. It is the same one until consume().
  const shm::ReceiveRequest* next(shm::ProcessId self) {
    if (srq_index_ == shm::QpRecord::kNoSrq) [[likely]]
      return ring_.posted(qp_->receives_taken.load(std::memory_order_relaxed));
    if (!claim_) claim_ = srq_.claim(self, qp_number_);
    return claim_ ? &srq_.at(*claim_) : nullptr;
  }
  // Records the claim when the message will outlast this guard, so that the owner can flush the request.
  void hold() const {
    if (claim_ && qp_ != nullptr) qp_->unfinished_srq_request.store(*claim_ + 1);
  }
  // Continues with an SRQ request that an earlier ReceiveSource has held.
  void resume(std::uint32_t claim) { claim_ = claim; }
  // Hands back an SRQ request that no message will complete.
  void cancel(shm::ProcessId self);
  bool has_claim() const { return claim_.has_value(); }
  std::uint16_t claim() const { return static_cast<std::uint16_t>(claim_.value_or(0)); }

  // Call it once the arrival is published. A connected QP has one sender; a UD QP has many, who only count the requests
  // and leave it to the owner to match them with datagrams.
  void consume(bool is_only_sender) {
    if (srq_index_ != shm::QpRecord::kNoSrq) [[unlikely]] {
      if (is_only_sender && qp_ != nullptr) qp_->unfinished_srq_request.store(0, std::memory_order_relaxed);
      srq_.prefetch_next();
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
  // Undoes consume() for an arrival that has been withdrawn. Not for an SRQ.
  void give_back() { qp_->receives_taken.store(qp_->receives_taken.load() - 1); }

 private:
  static constexpr std::uint32_t kReadAhead = 12;

  Status open_srq(shm::ProcessView& owner, std::uint32_t srq);

  shm::QpRecord* qp_ = nullptr;  // Null for XRC.
  shm::ReceiveRing ring_;
  KeyScope scope_{};
  std::uint32_t qp_number_ = 0;
  std::uint32_t cq_ = 0;
  std::uint32_t srq_index_ = shm::QpRecord::kNoSrq;
  std::optional<std::uint32_t> claim_;
  shm::SrqRing srq_;
};

}  // namespace verbena::device
