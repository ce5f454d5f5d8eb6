#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include "fabric/protocol.hpp"

namespace verbena::agent {

// Who is in which multicast group and XRC domain. A group exists while it has a member.
class GroupTable {
 public:
  int enter(std::uint32_t slot, const fabric::protocol::Membership& membership);  // 0, ENOENT or EEXIST.
  void leave(std::uint32_t slot, const fabric::protocol::Membership& membership);
  // Returns whether the process was in a multicast group.
  bool leave_all(std::uint32_t slot);
  std::vector<std::uint32_t> members_of(const fabric::GroupName& name) const;

 private:
  std::map<fabric::GroupName, std::set<std::uint64_t>> groups_;  // Of slots, each with a member number below it.
};

}  // namespace verbena::agent
