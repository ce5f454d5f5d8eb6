// Holds the names of the fabric's announcement (see fabric/announcement.hpp).
#pragma once

#include "agent/lease_table.hpp"
#include "fabric/announcement.hpp"
#include "fabric/gid_table.hpp"

namespace verbena::agent {

class Announcer {
 public:
  explicit Announcer(const config::Settings& settings);

  void follow(const fabric::GidTable& addresses);
  void follow(const LeaseTable& leases);

 private:
  void update_names();

  const std::uint32_t agent_;
  const std::uint64_t network_;
  fabric::Announcement announcement_;
  std::uint64_t listener_changes_ = 0;
  std::map<std::string, os::Fd> names_;
};

}  // namespace verbena::agent
