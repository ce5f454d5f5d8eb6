// Which of this process's QPs are attached to which multicast groups. The fabric lists them by QP number. Thread-safe.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "base/lock_rank.hpp"
#include "device/transport.hpp"
#include "fabric/session.hpp"

namespace verbena::device {

inline fabric::GroupName multicast_group_name(const IpAddress& gid) {
  return {fabric::GroupName::Kind::multicast, gid.bytes};
}

class MulticastGroups {
 public:
  // `wire` may be null.
  MulticastGroups(fabric::Session& session, const config::Limits& limits, WireTransport* wire)
      : session_(session), limits_(limits), wire_(wire) {}

  Status attach(const IpAddress& gid, std::uint16_t lid, const SendContext& member);
  Status detach(const IpAddress& gid, std::uint16_t lid, std::uint32_t qp_number);
  void detach_from_all(std::uint32_t qp_number);
  std::optional<IpAddress> group_of(std::uint32_t qp_number);  // One of them, if there are several.

 private:
  using Groups = std::map<IpAddress, std::set<std::uint32_t>>;

  Status check_room_in(const IpAddress& gid) const;
  const IpAddress* first_group_of(std::uint32_t qp_number) const;
  void leave(Groups::iterator group, std::uint32_t qp_number);

  fabric::Session& session_;
  const config::Limits& limits_;
  WireTransport* wire_;
  Mutex<LockRank::multicast_groups> mutex_;
  Groups groups_;
  // The same attachments by QP, with their LIDs. Linux counts one attachment for each LID, also on Ethernet.
  std::map<std::pair<std::uint32_t, IpAddress>, std::set<std::uint16_t>> attachments_;
};

}  // namespace verbena::device
