// Who is in which multicast group and XRC domain. A group exists while it has a member.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "agent/protocol.hpp"

namespace verbena::agent {

class GroupTable {
 public:
  int enter(std::uint32_t slot, const protocol::Membership& membership);  // 0, ENOENT or EEXIST.
  void leave(std::uint32_t slot, const protocol::Membership& membership);
  // Returns whether the process was in a multicast group.
  bool leave_all(std::uint32_t slot);
  std::vector<std::uint32_t> members_of(const fabric::GroupName& name) const;

 private:
  std::map<fabric::GroupName, std::set<std::uint64_t>> groups_;  // Each entry is slot << 32 | member number.
};

}  // namespace verbena::agent
