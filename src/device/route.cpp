#include "device/route.hpp"

#include "config/identity.hpp"
#include "device/limits.hpp"
#include "os/host_network.hpp"

namespace verbena::device {
namespace {

bool is_infiniband(const fabric::Session& session) {
  return session.settings().link_layer == config::LinkLayer::infiniband;
}

Status check_fields(const ibv_ah_attr& attr) {
  if (attr.port_num != config::kPortNumber) {
    return Error{EINVAL, "the address vector names port {}, but the device has only port 1", attr.port_num};
  }
  if (attr.static_rate == 1 || attr.static_rate > IBV_RATE_1200_GBPS) {
    return Error{EINVAL, "static_rate {} is no enum ibv_rate; was the address vector zeroed?", attr.static_rate};
  }
  if (attr.sl > 15) return Error{EINVAL, "service level {} is above 15", attr.sl};
  return {};
}

// The fabric owns all of 127.0.0.0/8, but has a GID for only one of its addresses.
bool is_same_port(const IpAddress& a, const IpAddress& b) {
  return a == b || (a.is_ipv4() && b.is_ipv4() && a.is_loopback() && b.is_loopback());
}

Result<shm::Route> route_as_given(const fabric::Session& session, const ibv_ah_attr& attr) {
  VERBENA_TRY(check_fields(attr));
  shm::Route route{.dlid = is_infiniband(session) ? attr.dlid : std::uint16_t{0}, .service_level = attr.sl};
  if (attr.is_global == 0) {
    if (is_infiniband(session)) return route;
    return Error{EINVAL,
                 "an address on an Ethernet port needs is_global and a GID; "
                 "for a program that knows only LIDs, use --link-layer infiniband"};
  }
  const auto source = session.addresses().entry(attr.grh.sgid_index);
  if (!source) {
    return Error{attr.grh.sgid_index < config::kGidTableLength ? ENODATA : EINVAL,
                 "sgid_index {} is not a GID of the port; `ibv_devinfo -v` lists them", attr.grh.sgid_index};
  }
  route.source = source->address;
  route.destination = IpAddress::from_bytes(attr.grh.dgid.raw);
  if (!is_infiniband(session)) {
    if (route.destination == IpAddress{}) return Error{EINVAL, "the destination GID is zero"};
    const bool raw_multicast = route.destination.bytes[0] == 0xff;  // Adapters accept it from either IP version.
    if (route.source.is_ipv4() != route.destination.is_ipv4() && !raw_multicast) {
      return Error{
          EINVAL,
          "GID {} at sgid_index {} cannot reach {}, which is of the other IP version; choose another sgid_index",
          route.source, attr.grh.sgid_index, route.destination};
    }
  }
  route.flow_label = attr.grh.flow_label & IB_GRH_FLOWLABEL_MASK;
  route.traffic_class = attr.grh.traffic_class;
  route.hop_limit = attr.grh.hop_limit;
  route.is_global = true;
  return route;
}

bool is_routed_by_ip(const fabric::Session& session, const shm::Route& route) {
  return !is_infiniband(session) && !route.destination.is_multicast();
}

bool stays_on_host(const fabric::Session& session, const shm::Route& route) {
  return route.destination.is_loopback() || session.addresses().is_within_fabric(route.destination);
}

// A host-only fabric sends nothing, so it ignores the source address here: the first request explains the failure.
Result<os::HostRoute> ask_host(const fabric::Session& session, const ibv_ah_attr& attr, const shm::Route& route) {
  if (!session.settings().is_networked()) return os::route_to(route.destination);
  return os::route_to(route.destination, session.addresses().entry(attr.grh.sgid_index));
}

}  // namespace

Result<shm::Route> resolve_route(const fabric::Session& session, const ibv_ah_attr& attr) {
  VERBENA_TRY_LET(route, route_as_given(session, attr));
  if (is_routed_by_ip(session, route) && !stays_on_host(session, route)) VERBENA_TRY(ask_host(session, attr, route));
  return route;
}

Result<shm::Route> resolve_path(const fabric::Session& session, const ibv_ah_attr& attr) {
  VERBENA_TRY_LET(route, route_as_given(session, attr));
  if (!is_routed_by_ip(session, route)) return route;
  if (stays_on_host(session, route)) {
    route.hop_limit = os::hop_limit_within_host(route.destination);
  } else {
    VERBENA_TRY_LET(found, ask_host(session, attr, route));
    route.hop_limit = os::hop_limit_on(found, route.destination);
  }
  return route;
}

Status check_arrives_here(const fabric::Session& session, const shm::Route& route) {
  const bool multicast = route.is_global && route.destination.is_multicast();
  const bool has_known_lid = route.dlid == config::kPortLid || (multicast && route.dlid >= kFirstMulticastLid);
  if (is_infiniband(session) && !has_known_lid) {
    return Error{EHOSTUNREACH, "no port has LID {}; this one's is {}", route.dlid, config::kPortLid};
  }
  if (!route.is_global) return {};
  if (!multicast && !session.addresses().is_within_fabric(route.destination)) {
    return Error{EHOSTUNREACH,
                 session.settings().is_networked()
                     ? "{} is not an address of this fabric, and the QP was connected within it"
                     : "{} is not an address of this host, and the fabric is host-only; to reach other hosts, run both "
                       "ends with --address; containers of one host can --share a directory",
                 route.destination};
  }
  if (!session.addresses().owns(route.source)) {
    return Error{EADDRNOTAVAIL, "the host no longer has the source address {}", route.source};
  }
  return {};
}

bool is_reverse_of(const shm::Route& route, const shm::Route& back) {
  if (!route.is_global || !back.is_global) return true;  // Only LIDs to compare, and the fabric has just one.
  return is_same_port(route.source, back.destination) && is_same_port(route.destination, back.source);
}

}  // namespace verbena::device
