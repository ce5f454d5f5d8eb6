#include "device/receive_source.hpp"

namespace verbena::device {

Status ReceiveSource::open_qp(shm::ProcessView& owner, std::uint32_t qp_number) {
  qp_ = &owner.qps()[shm::index_of_number(qp_number)];
  qp_number_ = qp_number;
  cq_ = qp_->recv_cq;
  if (qp_->srq != shm::QpRecord::kNoSrq) return open_srq(owner, qp_->srq);
  VERBENA_TRY_LET(base, owner.map(qp_->receive_ring.offset, qp_->receive_ring.size()));
  ring_ = {base, qp_->receive_ring};
  scope_ = {&owner.keys(), qp_->pd, qp_->serial};
  return {};
}

Status ReceiveSource::open_xrc_srq(shm::ProcessView& owner, std::uint32_t srq, std::uint32_t qp_number) {
  qp_number_ = qp_number;
  cq_ = owner.srqs()[srq].cq;
  return open_srq(owner, srq);
}

Status ReceiveSource::open_srq(shm::ProcessView& owner, std::uint32_t srq) {
  VERBENA_TRY(owner.srqs().map(srq));
  const shm::SrqRecord& record = owner.srqs()[srq];
  VERBENA_TRY_LET(base, owner.map(record.ring.offset, shm::SrqRing::size(record.ring.stride)));
  srq_ = {owner, srq, base};
  srq_index_ = srq;
  scope_ = {&owner.keys(), record.pd, 0};
  return {};
}

void ReceiveSource::cancel(shm::ProcessId self) {
  if (!claim_) return;
  if (qp_ != nullptr) qp_->unfinished_srq_request.store(0);
  srq_.cancel(*std::exchange(claim_, std::nullopt), self);
}

}  // namespace verbena::device
