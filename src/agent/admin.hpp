// Answers the requests of `verbena stat` and `verbena fault`, and keeps the outages that the latter has caused.
#pragma once

#include "agent/gateway.hpp"
#include "agent/lease_table.hpp"

namespace verbena::agent {

class Admin {
 public:
  Admin(const MemberTable& members, const LeaseTable& leases, std::optional<Gateway>& gateway)
      : members_(members), leases_(leases), gateway_(gateway) {}

  std::optional<Response> serve(const protocol::Message& request);  // Empty unless it is an admin request.
  void share_outages_with(Member& newcomer);
  bool is_qp1_down() const { return outages_.is_down(fabric::device_of_qp1(outages_)); }

 private:
  void set_outages(shm::Outages outages);

  const MemberTable& members_;
  const LeaseTable& leases_;
  std::optional<Gateway>& gateway_;
  shm::Outages outages_;
  bool has_changed_outages_ = false;
};

}  // namespace verbena::agent
