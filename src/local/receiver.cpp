#include "local/receiver.hpp"

namespace verbena::local {

Result<Receiver> Receiver::of_qp(Peer& peer, std::uint32_t qp_number) {
  Receiver receiver;
  VERBENA_TRY(receiver.open_qp(peer.view(), qp_number));
  VERBENA_TRY(receiver.attach_lane(peer));
  return receiver;
}

Result<Receiver> Receiver::of_xrc_srq(Peer& peer, std::uint32_t srq, std::uint32_t qp_number) {
  Receiver receiver;
  VERBENA_TRY(receiver.open_xrc_srq(peer.view(), srq, qp_number));
  VERBENA_TRY(receiver.attach_lane(peer));
  return receiver;
}

Status Receiver::attach_lane(Peer& peer) {
  VERBENA_TRY_LET(lane, peer.lane_to(cq()));
  lane_ = std::move(lane);
  return {};
}

}  // namespace verbena::local
