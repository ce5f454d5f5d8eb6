#include "roce/xrc_claims.hpp"

#include "device/receive_source.hpp"

namespace verbena::roce {

void XrcClaims::hold(std::uint32_t qp_number, Claim claim) {
  const std::pair key{qp_number, claim.qp_epoch};
  claims_.insert_or_assign(key, std::move(claim));
}

void XrcClaims::sweep() {
  std::erase_if(claims_, [this](const auto& entry) {
    const auto& [key, claim] = entry;
    const shm::StateWord status = claim.home->qps()[shm::index_of_number(key.first)].status.load();
    if (status.epoch == claim.qp_epoch && status.receives() && claim.home->presence().is_alive()) return false;
    cancel(key.first, claim);
    return true;
  });
}

void XrcClaims::cancel(std::uint32_t qp_number, const Claim& claim) const {
  const device::HazardGuard guard{device_.process.responder_accessor(), shm::QueueId::of_srq(claim.srq),
                                  device::kNoKey};
  device::ReceiveSource source;
  if (device_.process.view().srqs()[claim.srq].status.load().epoch != claim.srq_epoch ||
      !source.open_xrc_srq(device_.process.view(), claim.srq, qp_number)) {
    return;
  }
  source.resume(claim.request);
  source.cancel(device_.process.id());
}

}  // namespace verbena::roce
