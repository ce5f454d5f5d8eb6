// The requests of this process's XRC SRQs that a message has begun to fill. Their QP may end in another process, which
// cannot flush them, so they are checked now and then.
#pragma once

#include <map>

#include "device/hazard_guard.hpp"
#include "roce/roce_transport.hpp"

namespace verbena::roce {

class XrcClaims {
 public:
  struct Claim {
    std::shared_ptr<shm::ProcessView> home;  // The process that has the QP's record.
    std::uint32_t qp_epoch;
    std::uint32_t srq;
    std::uint32_t srq_epoch;
    std::uint32_t request;
  };

  explicit XrcClaims(const DeviceParts& device) : device_(device) {}

  bool is_empty() const { return claims_.empty(); }
  void hold(std::uint32_t qp_number, Claim claim);
  void on_completed(std::uint32_t qp_number, std::uint32_t qp_epoch) { claims_.erase({qp_number, qp_epoch}); }
  // Cancels the claims whose QP no longer receives, so that their requests are flushed.
  void sweep();

 private:
  void cancel(std::uint32_t qp_number, const Claim& claim) const;

  const DeviceParts& device_;
  std::map<std::pair<std::uint32_t, std::uint32_t>, Claim> claims_;
};

}  // namespace verbena::roce
