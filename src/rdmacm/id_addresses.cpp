#include <infiniband/ib.h>

#include "base/byte_order.hpp"
#include "cm/qp_parameters.hpp"
#include "config/identity.hpp"
#include "rdmacm/id.hpp"
#include "report/report.hpp"
#include "wire/rdma_cm_header.hpp"

namespace verbena::rdmacm {
namespace {

constexpr std::uint8_t kSelectorExactly = 2;
constexpr std::uint8_t kMaxAckTimeout = 31;
constexpr std::uint8_t kPrimaryPathFlags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL;

IpAddress loopback_like(const IpAddress& address) {
  return address.is_ipv4() ? IpAddress::ipv4_loopback() : IpAddress::ipv6_loopback();
}

// An id can be bound to it, as to the wildcard, but gets no device.
bool is_foreign_loopback(const IpAddress& address, Runtime& runtime) {
  return address.is_loopback() && !runtime.adapter().addresses->owns(address);
}

// The first of the id's port spaces that agrees with the bits of the service id that the address asks for.
Result<std::uint16_t> port_space_for(const CmAddress& address, rdma_port_space own) {
  for (const rdma_port_space space : {RDMA_PS_IB, RDMA_PS_TCP, RDMA_PS_UDP}) {
    const std::uint64_t difference = address.service_prefix ^ wire::rdma_cm_service_id(space, 0);
    if ((own == RDMA_PS_IB || own == space) && (difference & address.service_mask) == 0) return space;
  }
  return Error{EPROTONOSUPPORT, "an id of port space {x} has no service id that begins as {x} does", own,
               address.service_prefix};
}

Status check_scope(const CmAddress& address, const fabric::AddressTable& addresses) {
  if (address.family != AF_INET6 || !address.address.is_link_local()) return {};
  if (address.scope_id == 0)
    return Error{EINVAL, "{} is link-local; name its interface in sin6_scope_id", address.address};
  for (std::uint32_t index = 0; index < config::kGidTableLength; ++index) {
    if (addresses.entry(index) == fabric::GidEntry{address.address, address.scope_id}) return {};
  }
  return Error{ENODEV, "no device has {} on interface {}", address.address, address.scope_id}.as_answer();
}

// Both ends' packets carry it, and it chooses their UDP source port.
std::uint32_t flow_label_of(const CmAddress& source, const CmAddress& destination) {
  const std::uint32_t chosen = source.flow_info & IB_GRH_FLOWLABEL_MASK;
  return chosen != 0 ? chosen : (source.port * 31U + destination.port) & IB_GRH_FLOWLABEL_MASK;
}

}  // namespace

Status Id::bind(const CmAddress& address) {
  VERBENA_TRY(take_address(address));
  return publish_addresses();
}

Status Id::take_address(CmAddress address) {
  VERBENA_TRY(lock_in({State::idle}, "the id has an address already"));
  VERBENA_TRY_LET(device, device_for(address));
  if (address.family == AF_IB) {
    VERBENA_TRY_LET(space, port_space_for(address, ps));
    port_space_ = space;
    address.port &= address.service_mask;
    address.service_prefix = wire::rdma_cm_service_id(space, 0);
    address.service_mask = ~std::uint64_t{0};
  }
  VERBENA_TRY(take_port(address));
  if (address.family == AF_IB && runtime_.is_on_ethernet()) {
    warn_under_check(
        "an id has an AF_IB address on an Ethernet port",
        Error{0, "on Linux a bind to a GID and rdma_resolve_route fail there with ENODEV; use IP addresses"});
  }
  VERBENA_TRY_LET(locked, lock());
  device_ = device;
  destination_ = CmAddress::wildcard(address.family);
  state_ = State::bound;
  on_outages_changed(locked);  // The device may have gone since it was chosen.
  return {};
}

// Null for an address that ties an id to no device. The agent refuses one that the host lacks.
Result<Device*> Id::device_for(const CmAddress& address) const {
  const fabric::AddressTable& addresses = *runtime_.adapter().addresses;
  if (address.is_mapped_ipv4()) {
    return Error{EADDRNOTAVAIL, "no interface has {} as an IPv6 address; use AF_INET", address.address}.as_answer();
  }
  if (address.address.is_unspecified() || is_foreign_loopback(address.address, runtime_)) return nullptr;
  VERBENA_TRY(check_scope(address, addresses));
  if (!addresses.owns(address.address)) {
    const Result<HostRoute> host_route = fabric::route_to(address.address);
    if (!runtime_.manager().port().is_networked() || !host_route || !host_route->stays_on_host) return nullptr;
    return Error{ENODEV, "{} is not an address of this fabric, which has only those of --address", address.address}
        .as_answer();
  }
  VERBENA_TRY(check_link_layer());
  return runtime_.device_for_addresses();
}

Status Id::check_link_layer() const {
  if (ps != RDMA_PS_IPOIB || !runtime_.is_on_ethernet()) return {};
  return Error{EINVAL, "the IPoIB port space does not exist on an Ethernet port"};
}

// Asks the agent, so the lock is not held meanwhile.
Status Id::take_port(CmAddress address) {
  if (!options_.af_only)
    options_.af_only = address.family == AF_INET || (address.family == AF_INET6 && is_ipv6_only_by_default());
  // The agent knows a wildcard for both families as IPv6's.
  const bool takes_both = address.address.is_unspecified() && !*options_.af_only;
  fabric::ManagementPort& agent = runtime_.manager().port();
  VERBENA_TRY_LET(allotted, agent.bind({.port_space = port_space_,
                                        .address = takes_both ? IpAddress{} : address.address,
                                        .port = address.port,
                                        .ipv6_only = *options_.af_only,
                                        .reuse_address = options_.reuse_address}));
  cm::Reservation reservation{agent, allotted.handle};
  address.port = allotted.port;
  VERBENA_TRY_HOLD(lock());
  port_ = std::move(reservation);
  source_ = address;
  return {};
}

// An option that the agent knows has changed since the id was bound.
Status Id::bind_again() {
  {
    VERBENA_TRY_HOLD(lock());
    if (!port_) return {};
    port_ = {};
  }
  return take_port(source_);
}

Status Id::resolve_address(const std::optional<CmAddress>& source, const CmAddress& destination) {
  VERBENA_TRY(lock_in({State::idle, State::bound}, "the id has a destination already, or is listening"));
  if (source_.family == AF_UNSPEC) {
    CmAddress any = CmAddress::wildcard(destination.family);
    any.scope_id = destination.scope_id;
    VERBENA_TRY(take_address(source.value_or(any)));
  }
  if (source_.family != destination.family) {
    return Error{EINVAL, "the source is not of the destination's address family, {}", destination.family};
  }
  if (destination.is_mapped_ipv4()) {
    return Error{ENETUNREACH, "IPv6 has no route to the IPv4 address {}; use AF_INET", destination.address};
  }
  VERBENA_TRY_LET(peer,
                  destination.address.is_unspecified() ? own_address_like(destination.address) : destination.address);
  Result<IpAddress> local = source_.address;
  std::uint8_t hop_limit = 0;
  if (is_foreign_loopback(source_.address, runtime_)) {
    local = Error{ENODEV, "the id is bound to {}, which is not among the fabric's --address", source_.address};
  } else if (peer.is_multicast() || runtime_.adapter().addresses->owns(peer)) {
    VERBENA_TRY(local = source_for(peer));
    hop_limit = fabric::hop_limit_within_host(peer);
  } else {
    VERBENA_TRY_LET(host_route, fabric::route_to(peer));
    hop_limit = fabric::hop_limit_on(host_route, peer);
    local = source_for_remote(peer, host_route);
  }
  const auto choose_device = [&]() -> Result<Device*> {
    VERBENA_TRY(local);
    VERBENA_TRY(check_link_layer());
    return device_ != nullptr ? device_ : runtime_.device_for_addresses();
  };
  const Result<Device*> device = choose_device();
  if (!device) report(Error{0, "rdma_resolve_addr ends in ADDR_ERROR"}, device.error());
  VERBENA_TRY_LET(locked, lock());
  destination.store(route.addr.dst_storage);
  if (!device) {
    post(std::make_unique<Event>(RDMA_CM_EVENT_ADDR_ERROR, -device.error().code()));
    return {};
  }
  device_ = *device;
  source_.address = *local;
  destination_ = destination;
  destination_.address = peer;
  path_.hop_limit = hop_limit;
  state_ = State::address_resolved;
  post(std::make_unique<Event>(RDMA_CM_EVENT_ADDR_RESOLVED));
  on_outages_changed(locked);
  return {};
}

// As the kernel chooses: an address of this host is reached from itself, and 127.0.0.0/8 from 127.0.0.1.
Result<IpAddress> Id::source_for(const IpAddress& destination) const {
  if (!source_.address.is_unspecified()) {
    if (source_.address.is_ipv4() == destination.is_ipv4()) return source_.address;
    return Error{EINVAL, "{} cannot be reached from {}, which is of another family", destination, source_.address};
  }
  if (destination.is_loopback() && runtime_.adapter().addresses->owns(loopback_like(destination))) {
    return loopback_like(destination);
  }
  return destination.is_multicast() ? own_address_like(destination) : destination;
}

Result<IpAddress> Id::source_for_remote(const IpAddress& peer, const HostRoute& host_route) const {
  if (!runtime_.manager().port().is_networked()) return fabric::beyond_a_host_only_fabric(peer);
  const IpAddress& bound = source_.address;
  if (bound.is_unspecified()) return source_on(host_route, peer, *runtime_.adapter().addresses);
  if (!bound.is_loopback() || host_route.stays_on_host || !host_route.is_known) return source_for(peer);
  return Error{ENODEV, "{} is on another host, which cannot be reached from {}", peer, bound};
}

// The loopback address of that family if the fabric has it, or else its first.
Result<IpAddress> Id::own_address_like(const IpAddress& address) const {
  const fabric::AddressTable& addresses = *runtime_.adapter().addresses;
  if (!address.is_multicast() && addresses.owns(loopback_like(address))) return loopback_like(address);
  for (std::uint32_t index = 0; index < config::kGidTableLength; ++index) {
    const auto entry = addresses.entry(index);
    if (entry && entry->address.is_ipv4() == address.is_ipv4()) return entry->address;
  }
  return Error{ENETUNREACH, "the fabric has no address of the family of {}", address};
}

Status Id::publish_addresses() {
  Device* device = nullptr;
  {
    VERBENA_TRY_HOLD(lock());
    source_.store(route.addr.src_storage);
    destination_.store(route.addr.dst_storage);
    if (device_ == nullptr) return {};
    route.addr.addr.ibaddr = {cm::gid_of(source_.address), cm::gid_of(destination_.address),
                              big_endian16(config::kDefaultPkey)};
    if (held_device_) return {};
    device = device_;
  }
  VERBENA_TRY_LET(hold, device->hold_for_id());
  verbs = hold->context();
  pd = hold->pd();
  port_num = config::kPortNumber;
  held_device_ = std::move(hold);
  return {};
}

Result<Device*> Id::held_device() {
  VERBENA_TRY_HOLD(lock());
  if (held_device_) return held_device_.get();
  if (device_ == nullptr) return no_device_yet();
  return Error{EINVAL,
               "id->verbs is still null, and rdma-core would crash on it; fetch RDMA_CM_EVENT_ADDR_RESOLVED with "
               "rdma_get_cm_event first"};
}

Status Id::resolve_route() {
  VERBENA_TRY(held_device());
  VERBENA_TRY_HOLD(lock_in({State::address_resolved}, "a route is resolved once, after the address"));
  path_ = {.local = cm::gid_of(source_.address),
           .remote = cm::gid_of(destination_.address),
           .flow_label = runtime_.is_on_ethernet() ? flow_label_of(source_, destination_) : 0,
           .traffic_class = options_.type_of_service,
           .hop_limit = path_.hop_limit};
  // A time-out of 0 turns only this end's timer off.
  if (const std::uint8_t timeout = options_.ack_timeout.value_or(0))
    path_.ack_timeout = std::min(timeout, kMaxAckTimeout);
  mtu_ = runtime_.mtu();
  state_ = State::route_resolved;
  post(std::make_unique<Event>(RDMA_CM_EVENT_ROUTE_RESOLVED));
  return {};
}

Status Id::set_route(const ibv_path_record& record) {
  VERBENA_TRY_HOLD(lock_in({State::address_resolved}, "a route is set once, after the address is resolved"));
  const int mtu = record.mtu & 0x3f;
  if (mtu < IBV_MTU_256 || mtu > runtime_.mtu()) return Error{EINVAL, "the path's MTU code, {}, is not usable", mtu};
  const std::uint32_t label_and_hops = big_endian32(record.flowlabel_hoplimit);
  path_ = {.local = record.sgid,
           .remote = record.dgid,
           .flow_label = (label_and_hops >> 8) & IB_GRH_FLOWLABEL_MASK,
           .traffic_class = record.tclass,
           .hop_limit = static_cast<std::uint8_t>(label_and_hops),
           .service_level = static_cast<std::uint8_t>(big_endian16(record.qosclass_sl) & 0xf),
           .ack_timeout = std::min<std::uint8_t>((record.packetlifetime & 0x3f) + 1, kMaxAckTimeout)};
  mtu_ = static_cast<ibv_mtu>(mtu);
  state_ = State::route_resolved;
  post(std::make_unique<Event>(RDMA_CM_EVENT_ROUTE_RESOLVED));
  return {};
}

void Id::publish_route() {
  const cm::LockedManager locked{runtime_.manager()};
  const std::uint16_t lid = big_endian16(runtime_.adapter().lid);
  path_record_ = {.dgid = path_.remote,
                  .sgid = path_.local,
                  .dlid = lid,
                  .slid = lid,
                  .flow_label = big_endian32(path_.flow_label),
                  .hop_limit = path_.hop_limit,
                  .traffic_class = path_.traffic_class,
                  .reversible = 1,
                  .numb_path = 1,
                  .pkey = big_endian16(config::kDefaultPkey),
                  .sl = path_.service_level,
                  .mtu_selector = kSelectorExactly,
                  .mtu = static_cast<std::uint8_t>(mtu_),
                  .rate_selector = kSelectorExactly,
                  .packet_life_time_selector = kSelectorExactly,
                  .packet_life_time = static_cast<std::uint8_t>(std::max(path_.ack_timeout - 1, 0)),
                  .preference = kPrimaryPathFlags};
  route.path_rec = &path_record_;
  route.num_paths = 1;
}

void Id::on_addresses_changed(cm::LockedManager&) {
  if (device_ == nullptr || is_unaccepted_) return;
  const bool was_gone = std::exchange(source_is_gone_, !runtime_.adapter().addresses->owns(source_.address));
  if (source_is_gone_ && !was_gone) post(std::make_unique<Event>(RDMA_CM_EVENT_ADDR_CHANGE));
}

Status Id::set_type_of_service(std::uint8_t type) {
  VERBENA_TRY_HOLD(lock());
  options_.type_of_service = type;
  return {};
}

Status Id::set_ack_timeout(std::uint8_t timeout) {
  if (transport_ != IBV_QPT_RC && transport_ != IBV_QPT_XRC_SEND) {
    return Error{EINVAL, "a QP of type {} waits for no acknowledgement", transport_};
  }
  VERBENA_TRY_HOLD(lock());
  options_.ack_timeout = timeout;
  return {};
}

Status Id::set_reuse_address(bool reuse) {
  {
    VERBENA_TRY_HOLD(lock());
    if (state_ != State::idle && (!reuse || state_ == State::listening)) {
      return Error{EINVAL, "address reuse cannot be turned off once an id is bound, nor on once it listens"};
    }
    if (std::exchange(options_.reuse_address, reuse) == reuse) return {};
  }
  return bind_again();
}

Status Id::set_af_only(bool only) {
  VERBENA_TRY(lock_in({State::idle, State::bound}, "AFONLY is chosen before an id listens or resolves an address"));
  const std::optional<bool> before = std::exchange(options_.af_only, only);
  if (before == only) return {};
  const Status bound = bind_again();
  if (bound) return {};
  options_.af_only = before;  // Another id has the port in the other family.
  VERBENA_TRY(take_port(source_));
  return bound;
}

}  // namespace verbena::rdmacm
