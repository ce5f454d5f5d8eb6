// Answers the requests of `verbena stat`, `verbena fault` and sysfs, and keeps the outages that `fault` has caused.
#pragma once

#include "agent/gateway.hpp"
#include "agent/lease_table.hpp"
#include "agent/traffic_meter.hpp"
#include "config/identity.hpp"

namespace verbena::agent {

class Admin {
 public:
  Admin(const MemberTable& members, const LeaseTable& leases, std::optional<Gateway>& gateway)
      : members_(members), leases_(leases), gateway_(gateway) {}

  std::optional<Response> serve(const protocol::Message& request);  // Empty unless it is an admin request.
  void share_outages_with(Member& newcomer);
  void on_death(const Member& member) { meter_.on_death(member); }
  bool is_qp1_down() const { return outages_.is_down(fabric::device_of_qp1(outages_)); }

 private:
  protocol::PortCounters counters_of(std::uint32_t device);
  void set_outages(shm::Outages outages);

  const MemberTable& members_;
  const LeaseTable& leases_;
  std::optional<Gateway>& gateway_;
  shm::Outages outages_;
  bool has_changed_outages_ = false;
  TrafficMeter meter_{members_};
  std::array<std::uint64_t, config::kMaxDevices> link_downs_{};
};

}  // namespace verbena::agent
