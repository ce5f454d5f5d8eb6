#include "rdmacm/cm_address.hpp"

#include "config/identity.hpp"

namespace verbena::rdmacm {

Result<CmAddress> CmAddress::from(const sockaddr* address) {
  if (address == nullptr) return Error{EINVAL, "the address is null"};
  if (const auto ip = SocketAddress::from(address)) {
    return CmAddress{address->sa_family, ip->address(), ip->port(), ip->endpoint().interface_index,
                     ip->is_ipv4() ? 0 : big_endian32(ip->ipv6.sin6_flowinfo)};
  }
  if (address->sa_family != AF_IB) {
    return Error{EINVAL, "address family {} is none of AF_INET, AF_INET6 and AF_IB", address->sa_family};
  }
  sockaddr_ib ib;
  std::memcpy(&ib, address, sizeof ib);
  return CmAddress{.family = AF_IB,
                   .address = IpAddress::from_bytes(ib.sib_addr.sib_raw),
                   .port = static_cast<std::uint16_t>(big_endian64(ib.sib_sid)),
                   .service_prefix = big_endian64(ib.sib_sid) & RDMA_IB_IP_PS_MASK,
                   .service_mask = big_endian64(ib.sib_sid_mask)};
}

void CmAddress::store(sockaddr_storage& storage) const {
  storage = {};
  if (family == AF_IB) {
    sockaddr_ib ib{.sib_family = AF_IB,
                   .sib_pkey = big_endian16(config::kDefaultPkey),
                   .sib_sid = big_endian64(service_prefix | port),
                   .sib_sid_mask = big_endian64(service_mask)};
    std::ranges::copy(address.bytes, ib.sib_addr.sib_raw);
    std::memcpy(&storage, &ib, sizeof ib);
    return;
  }
  auto ip = family == AF_INET ? SocketAddress::of({address, port}) : SocketAddress::as_ipv6({address, port, scope_id});
  if (family == AF_INET6) ip.ipv6.sin6_flowinfo = big_endian32(flow_info);
  std::memcpy(&storage, &ip, ip.size());
}

}  // namespace verbena::rdmacm
