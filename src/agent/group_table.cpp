#include "agent/group_table.hpp"

namespace verbena::agent {
namespace {

using fabric::GroupMust;

constexpr std::uint64_t key_of(std::uint64_t slot, std::uint32_t member) { return slot << 32 | member; }

}  // namespace

int GroupTable::enter(std::uint32_t slot, const protocol::Membership& membership) {
  const bool exists = groups_.contains(membership.group);
  if (membership.must == GroupMust::exist && !exists) return ENOENT;
  if (membership.must == GroupMust::not_exist && exists) return EEXIST;
  groups_[membership.group].insert(key_of(slot, membership.member));
  return 0;
}

void GroupTable::leave(std::uint32_t slot, const protocol::Membership& membership) {
  const auto group = groups_.find(membership.group);
  if (group == groups_.end()) return;
  group->second.erase(key_of(slot, membership.member));
  if (group->second.empty()) groups_.erase(group);
}

bool GroupTable::leave_all(std::uint32_t slot) {
  bool left_multicast = false;
  for (auto& [name, members] : groups_) {
    const auto first = members.lower_bound(key_of(slot, 0));
    const auto last = members.lower_bound(key_of(slot + 1, 0));
    left_multicast |= first != last && name.kind == fabric::GroupName::Kind::multicast;
    members.erase(first, last);
  }
  std::erase_if(groups_, [](const auto& group) { return group.second.empty(); });
  return left_multicast;
}

std::vector<std::uint32_t> GroupTable::members_of(const fabric::GroupName& name) const {
  const auto group = groups_.find(name);
  if (group == groups_.end()) return {};
  return {group->second.begin(), group->second.end()};  // Narrowing leaves the member numbers.
}

}  // namespace verbena::agent
