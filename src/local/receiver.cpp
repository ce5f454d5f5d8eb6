#include "local/receiver.hpp"

namespace verbena::local {

Result<Receiver> Receiver::of_qp(Peer& peer, std::uint32_t qp_number) {
  Receiver receiver;
  device::QpRecord& qp = peer.tables().qps[device::index_of_number(qp_number)];
  receiver.qp_ = &qp;
  receiver.qp_number_ = qp_number;
  if (qp.srq != device::QpRecord::kNoSrq) {
    VERBENA_TRY(receiver.attach_srq(peer, qp.srq));
  } else {
    VERBENA_TRY_LET(base, peer.view().map(qp.receive_ring.offset));
    receiver.ring_ = {base, qp.receive_ring};
    receiver.domain_ = {&peer.tables(), qp.pd, qp.serial};
  }
  VERBENA_TRY(receiver.attach_lane(peer, qp.recv_cq));
  return receiver;
}

Result<Receiver> Receiver::of_xrc_srq(Peer& peer, std::uint32_t srq, std::uint32_t qp_number) {
  Receiver receiver;
  receiver.qp_number_ = qp_number;
  VERBENA_TRY(receiver.attach_srq(peer, srq));
  VERBENA_TRY(receiver.attach_lane(peer, peer.tables().srqs[srq].cq));
  return receiver;
}

Status Receiver::attach_srq(Peer& peer, std::uint32_t srq) {
  const device::SrqRecord& record = peer.tables().srqs[srq];
  VERBENA_TRY_LET(base, peer.view().map(record.ring.offset));
  srq_ = {peer.view(), srq, base};
  srq_number_ = srq + 1;
  domain_ = {&peer.tables(), record.pd, 0};
  return {};
}

Status Receiver::attach_lane(Peer& peer, std::uint32_t cq) {
  VERBENA_TRY_LET(lane, peer.lane_to(cq));
  lane_ = std::move(lane);
  return {};
}

void Receiver::abandon(std::uint32_t own_slot) {
  if (!claim_) return;
  if (qp_ != nullptr) qp_->unfinished_srq_request.store(0);
  srq_.abandon(*std::exchange(claim_, std::nullopt), own_slot);
}

}  // namespace verbena::local
