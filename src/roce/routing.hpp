// Decides which routes use RoCEv2, and which stay in the local transport.
#pragma once

#include "device/route.hpp"

namespace verbena::roce {

// Whether IP can carry packets from `source` to a multicast group. Programs written for InfiniBand make up IPv6 groups
// whatever their own address, and Linux has no IPv6 multicast on loopback. Such a group stays within the fabric.
inline bool can_reach_group(const IpAddress& source, const IpAddress& group) {
  return source.is_ipv4() == group.is_ipv4() && source != IpAddress::ipv6_loopback();
}

inline bool travels_on_wire(const fabric::Session& session, const shm::Route& route) {
  if (route.destination.is_multicast()) return can_reach_group(route.source, route.destination);
  return session.settings().forces_roce || !session.addresses().owns(route.destination);
}

}  // namespace verbena::roce
