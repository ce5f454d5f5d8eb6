// Adds up the counters of a fabric's processes, living and dead, for the port's counters in sysfs.
#pragma once

#include "agent/member.hpp"

namespace verbena::agent {

class TrafficMeter {
 public:
  explicit TrafficMeter(const MemberTable& members) : members_(members) {}

  const shm::Traffic& total();  // No count in it ever falls.
  void on_death(const Member& member);

 private:
  const MemberTable& members_;
  shm::Traffic of_the_dead_;
  shm::Traffic total_;
  os::Instant next_reading_;
};

}  // namespace verbena::agent
