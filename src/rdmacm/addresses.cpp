#include "rdmacm/addresses.hpp"

#include "os/host_network.hpp"

namespace verbena::rdmacm {
namespace {

IpAddress loopback_like(const IpAddress& address) {
  return address.is_ipv4() ? IpAddress::ipv4_loopback() : IpAddress::ipv6_loopback();
}

// An id can be bound to one, as to the wildcard, but gets no device.
bool is_loopback_outside_fabric(const IpAddress& address, const Runtime& runtime) {
  return address.is_loopback() && !runtime.addresses().owns(address);
}

// The first of the id's port spaces that agrees with the bits of the service id that an AF_IB address asks for.
Result<std::uint16_t> port_space_for(const CmAddress& address, rdma_port_space own) {
  for (const rdma_port_space space : {RDMA_PS_IB, RDMA_PS_TCP, RDMA_PS_UDP}) {
    const std::uint64_t difference = address.service_prefix ^ wire::rdma_cm_service_id(space, 0);
    if ((own == RDMA_PS_IB || own == space) && (difference & address.service_mask) == 0) return space;
  }
  return Error{EPROTONOSUPPORT, "an id of port space {x} has no service id that begins as {x} does", own,
               address.service_prefix};
}

Status check_scope(const CmAddress& address, const fabric::AddressTable& table) {
  if (address.family != AF_INET6 || !address.address.is_link_local()) return {};
  if (address.scope_id == 0)
    return Error{EINVAL, "{} is link-local; name its interface in sin6_scope_id", address.address};
  for (std::uint32_t index = 0; index < config::kGidTableLength; ++index) {
    if (table.entry(index) == os::InterfaceAddress{address.address, address.scope_id}) return {};
  }
  return Error{ENODEV, "no device has {} on interface {}", address.address, address.scope_id}.as_answer();
}

// An id keeps the device that it is bound to.
Result<Device*> choose_device(Runtime& runtime, rdma_port_space space, Device* bound) {
  if (space == RDMA_PS_IPOIB && runtime.is_on_ethernet()) {
    return Error{EINVAL, "the IPoIB port space does not exist on an Ethernet port"};
  }
  return bound != nullptr ? bound : runtime.device_for_addresses();
}

Result<Device*> device_for_bind(Runtime& runtime, rdma_port_space space, const CmAddress& source) {
  const IpAddress& address = source.address;
  if (source.is_mapped_ipv4()) {
    return Error{EADDRNOTAVAIL, "no interface has {} as an IPv6 address; use AF_INET", address}.as_answer();
  }
  if (address.is_unspecified() || is_loopback_outside_fabric(address, runtime)) return nullptr;
  VERBENA_TRY(check_scope(source, runtime.addresses()));
  if (runtime.addresses().owns(address)) return choose_device(runtime, space, nullptr);
  const Result<os::HostRoute> route = os::route_to(address);
  if (!runtime.is_networked() || !route || !route->stays_on_host) return nullptr;
  return Error{ENODEV, "{} is not an address of this fabric, which has only those of --address", address}.as_answer();
}

// The loopback address of that family if the fabric has it, or else its first address of that family.
Result<IpAddress> own_address_like(const IpAddress& address, const fabric::AddressTable& table) {
  if (!address.is_multicast() && table.owns(loopback_like(address))) return loopback_like(address);
  for (std::uint32_t index = 0; index < config::kGidTableLength; ++index) {
    const auto entry = table.entry(index);
    if (entry && entry->address.is_ipv4() == address.is_ipv4()) return entry->address;
  }
  return Error{ENETUNREACH, "the fabric has no address of the family of {}", address};
}

// As the kernel chooses: an address of this host is reached from itself, and 127.0.0.0/8 from 127.0.0.1.
Result<IpAddress> source_for(const IpAddress& peer, const IpAddress& bound, const fabric::AddressTable& table) {
  if (!bound.is_unspecified()) {
    if (bound.is_ipv4() == peer.is_ipv4()) return bound;
    return Error{EINVAL, "{} cannot be reached from {}, which is of another family", peer, bound};
  }
  if (peer.is_loopback() && table.owns(loopback_like(peer))) return loopback_like(peer);
  return peer.is_multicast() ? own_address_like(peer, table) : peer;
}

// Higher is better, and 0 will not do. An address on the loopback interface may be routed through any other.
int score_of(const os::InterfaceAddress& source, const os::HostRoute& route, const IpAddress& peer) {
  if (source.address.is_ipv4() != peer.is_ipv4()) return 0;
  const bool stays_on_host = route.stays_on_host || peer.is_loopback();
  if (source.address.is_loopback() && !stays_on_host) return 0;
  if (source.address == route.preferred_source) return 3;
  if (source.interface_index == route.interface_index) return 2;
  return stays_on_host || !route.is_known || source.interface_index == os::kLoopbackInterface ? 1 : 0;
}

// For a peer outside the fabric, which the host reaches by `route`.
Result<IpAddress> source_for_remote(const IpAddress& peer, const IpAddress& bound, const os::HostRoute& route,
                                    const Runtime& runtime) {
  if (!runtime.is_networked()) return fabric::beyond_a_host_only_fabric(peer);
  if (bound.is_loopback() && !route.stays_on_host && route.is_known) {
    return Error{ENODEV, "{} is on another host, which cannot be reached from {}", peer, bound};
  }
  if (!bound.is_unspecified()) return source_for(peer, bound, runtime.addresses());
  IpAddress best;
  int best_score = 0;
  for (std::uint32_t index = 0; index < config::kGidTableLength; ++index) {
    const auto entry = runtime.addresses().entry(index);
    if (!entry || score_of(*entry, route, peer) <= best_score) continue;
    best = entry->address;
    best_score = score_of(*entry, route, peer);
  }
  if (best_score != 0) return best;
  return Error{ENODEV, "the host reaches {} from {}, but the fabric has no address there: add one with --address", peer,
               route.preferred_source};
}

// For a peer in another network namespace of a shared fabric. Memory needs no route, but one tells the best source.
Result<IpAddress> source_for_neighbour(const IpAddress& peer, const IpAddress& bound,
                                       const fabric::AddressTable& table) {
  if (!bound.is_unspecified()) return source_for(peer, bound, table);
  if (const auto route = os::route_to(peer); route && table.owns(route->preferred_source))
    return route->preferred_source;
  for (std::uint32_t index = 0; index < config::kGidTableLength; ++index) {
    const auto entry = table.entry(index);
    if (entry && entry->address.is_ipv4() == peer.is_ipv4() && !entry->address.is_loopback()) return entry->address;
  }
  return loopback_like(peer);
}

}  // namespace

void Addresses::store(rdma_addr& address) const {
  source.store(address.src_storage);
  destination.store(address.dst_storage);
  if (device == nullptr) return;
  address.addr.ibaddr = {cm::gid_of(source.address), cm::gid_of(destination.address),
                         big_endian16(config::kDefaultPkey)};
}

std::vector<std::uint8_t> Addresses::request_header() const {
  if (source.header_size() == 0) return {};
  const auto header = wire::encode(wire::RdmaCmHeader{source.address, destination.address, source.port});
  return {header.begin(), header.end()};
}

Result<Addresses> addresses_for_bind(Runtime& runtime, rdma_port_space space, CmAddress source) {
  VERBENA_TRY_LET(device, device_for_bind(runtime, space, source));
  if (source.family == AF_IB) {
    VERBENA_TRY_LET(chosen, port_space_for(source, space));
    source.port &= source.service_mask;
    source.service_prefix = wire::rdma_cm_service_id(chosen, 0);
    source.service_mask = ~std::uint64_t{0};
  }
  return Addresses{source, CmAddress::wildcard(source.family), device};
}

Result<Resolution> resolve_addresses(Runtime& runtime, rdma_port_space space, const Addresses& bound,
                                     const CmAddress& destination) {
  if (bound.source.family != destination.family) {
    return Error{EINVAL, "the source is not of the destination's address family, {}", destination.family};
  }
  if (destination.is_mapped_ipv4()) {
    return Error{ENETUNREACH, "IPv6 has no route to the IPv4 address {}; use AF_INET", destination.address};
  }
  const fabric::AddressTable& table = runtime.addresses();
  const IpAddress& asked = destination.address;
  // Under --address, "localhost" means this fabric too, unless another has that address.
  const bool means_this_host =
      asked.is_unspecified() || (asked == loopback_like(asked) && runtime.is_networked() && !table.owns(asked) &&
                                 own_address_like(asked, table) && !runtime.manager().port().may_be_answered(asked));
  VERBENA_TRY_LET(peer, means_this_host ? own_address_like(asked, table) : asked);
  Addresses resolved{bound.source, destination};
  Result<IpAddress> local = bound.source.address;
  if (is_loopback_outside_fabric(bound.source.address, runtime)) {
    local = Error{ENODEV, "the id is bound to {}, which is not among the fabric's --address", bound.source.address};
  } else if (peer.is_multicast() || table.owns(peer)) {
    VERBENA_TRY(local = source_for(peer, bound.source.address, table));
    resolved.hop_limit = os::hop_limit_within_host(peer);
  } else if (table.is_within_fabric(peer)) {
    VERBENA_TRY(local = source_for_neighbour(peer, bound.source.address, table));
    resolved.hop_limit = os::hop_limit_within_host(peer);
  } else {
    VERBENA_TRY_LET(route, os::route_to(peer));
    local = source_for_remote(peer, bound.source.address, route, runtime);
    resolved.hop_limit = os::hop_limit_on(route, peer);
  }
  const Result<Device*> device = local ? choose_device(runtime, space, bound.device) : local.error();
  if (!device) return Resolution{device.error()};
  resolved.source.address = *local;
  resolved.destination.address = peer;
  resolved.device = *device;
  return Resolution{resolved};
}

Result<Addresses> addresses_of_request(Runtime& runtime, rdma_port_space space, const Addresses& listener,
                                       const ib_cm::Event& request) {
  const auto* req = std::get_if<ib_cm::Req>(&request);
  const ib_cm::Path& path = req != nullptr ? req->primary : std::get<ib_cm::SidrReq>(request).path;
  const IpAddress receiver = cm::address_of(path.local);
  const IpAddress sender = cm::address_of(path.remote);
  CmAddress source = listener.source;
  source.address = receiver;
  CmAddress destination{.family = AF_IB, .address = sender};
  if (source.header_size() != 0) {
    const ib_cm::Bytes data = req != nullptr ? req->private_data : std::get<ib_cm::SidrReq>(request).private_data;
    VERBENA_TRY_LET(header, wire::decode_rdma_cm_header(data));
    source = CmAddress::of(header.destination, listener.source.port);
    destination = CmAddress::of(header.source, header.source_port);
  }
  const IpAddress& bound = listener.source.address;
  if (bound.is_unspecified() ? !runtime.addresses().owns(source.address) : bound != source.address) {
    return Error{EADDRNOTAVAIL, "another address"};
  }
  // Another host must not be able to show the program a false address, nor aim the QP at a third host.
  const bool matches_packet = destination.address == sender && source.address == receiver;
  if (!runtime.addresses().is_within_fabric(sender) && (!matches_packet || (req != nullptr && req->alternate))) {
    return Error{EINVAL, "addresses that are not the packet's"};
  }
  VERBENA_TRY_LET(device, choose_device(runtime, space, listener.device));
  return Addresses{source, destination, device};
}

}  // namespace verbena::rdmacm
