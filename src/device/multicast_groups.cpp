#include "device/multicast_groups.hpp"

namespace verbena::device {

Status MulticastGroups::attach(const IpAddress& gid, std::uint16_t lid, const SendContext& member) {
  const std::uint32_t qp_number = member.number;
  if (!gid.is_multicast()) return Error{EINVAL, "{} is not a multicast GID", gid};
  if (session_.settings().link_layer == config::LinkLayer::infiniband && (lid < kFirstMulticastLid || lid == 0xffff)) {
    return Error{EINVAL, "{x} is not a multicast LID", lid};
  }
  const std::scoped_lock lock{mutex_};
  if (const auto attached = attachments_.find({qp_number, gid}); attached != attachments_.end()) {
    attached->second.insert(lid);
    return {};
  }
  VERBENA_TRY(check_room_in(gid));
  if (wire_ != nullptr) VERBENA_TRY(wire_->attach_to_group(gid, member));
  const Status entered = session_.enter_group(multicast_group_name(gid), qp_number, fabric::GroupMust::nothing);
  if (!entered && wire_ != nullptr) wire_->detach_from_group(gid, qp_number);
  VERBENA_TRY(entered);
  groups_[gid].insert(qp_number);
  attachments_[{qp_number, gid}] = {lid};
  return {};
}

Status MulticastGroups::check_room_in(const IpAddress& gid) const {
  if (limits_.max_mcast_grp == 0) return Error{EOPNOTSUPP, "the device has no multicast: its max_mcast_grp is 0"};
  const auto group = groups_.find(gid);
  if (group == groups_.end() && groups_.size() == limits_.max_mcast_grp)
    return Error{ENOMEM, "the process is already in max_mcast_grp = {} groups", limits_.max_mcast_grp};
  if ((group != groups_.end() ? group->second.size() : 0) == limits_.max_mcast_qp_attach)
    return Error{ENOMEM, "the process already has max_mcast_qp_attach = {} QPs in group {}",
                 limits_.max_mcast_qp_attach, gid};
  if (attachments_.size() == limits_.max_total_mcast_qp_attach)
    return Error{ENOMEM, "the process already has max_total_mcast_qp_attach = {} attachments", attachments_.size()};
  return {};
}

Status MulticastGroups::detach(const IpAddress& gid, std::uint16_t lid, std::uint32_t qp_number) {
  const std::scoped_lock lock{mutex_};
  const auto attached = attachments_.find({qp_number, gid});
  if (attached == attachments_.end() || attached->second.erase(lid) == 0)
    return Error{EINVAL, "QP {x} is not attached to {} with LID {x}", qp_number, gid, lid};
  if (attached->second.empty()) leave(groups_.find(gid), qp_number);
  return {};
}

void MulticastGroups::detach_from_all(std::uint32_t qp_number) {
  const std::scoped_lock lock{mutex_};
  while (const IpAddress* gid = first_group_of(qp_number)) leave(groups_.find(*gid), qp_number);
}

std::optional<IpAddress> MulticastGroups::group_of(std::uint32_t qp_number) {
  const std::scoped_lock lock{mutex_};
  const IpAddress* group = first_group_of(qp_number);
  return group != nullptr ? std::optional{*group} : std::nullopt;
}

const IpAddress* MulticastGroups::first_group_of(std::uint32_t qp_number) const {
  const auto first = attachments_.lower_bound({qp_number, IpAddress{}});
  return first != attachments_.end() && first->first.first == qp_number ? &first->first.second : nullptr;
}

void MulticastGroups::leave(Groups::iterator group, std::uint32_t qp_number) {
  group->second.erase(qp_number);
  attachments_.erase({qp_number, group->first});
  session_.leave_group(multicast_group_name(group->first), qp_number);
  if (wire_ != nullptr) wire_->detach_from_group(group->first, qp_number);
  if (group->second.empty()) groups_.erase(group);
}

}  // namespace verbena::device
