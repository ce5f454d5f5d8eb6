#include "local/receiver.hpp"

namespace verbena::local {

Result<Receiver> Receiver::of_qp(Peer& peer, std::uint32_t qp_number) {
  Receiver receiver;
  VERBENA_TRY(receiver.open_qp(peer.view(), qp_number));
  VERBENA_TRY(receiver.attach_ring(peer));
  return receiver;
}

Result<Receiver> Receiver::of_xrc_srq(Peer& peer, std::uint32_t srq, std::uint32_t qp_number) {
  Receiver receiver;
  VERBENA_TRY(receiver.open_xrc_srq(peer.view(), srq, qp_number));
  VERBENA_TRY(receiver.attach_ring(peer));
  return receiver;
}

Status Receiver::attach_ring(Peer& peer) {
  VERBENA_TRY_SET(ring_, peer.ring_to(cq()));
  return {};
}

}  // namespace verbena::local
