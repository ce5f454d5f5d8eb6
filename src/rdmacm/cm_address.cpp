#include "rdmacm/cm_address.hpp"

#include <infiniband/ib.h>
#include <rdma/rdma_cma.h>

#include <cstring>

#include "base/byte_order.hpp"
#include "config/identity.hpp"

namespace verbena::rdmacm {
namespace {

constexpr std::size_t kIpv4Offset = 12;

template <class Specific>
Specific read_as(const sockaddr* address) {
  Specific specific;
  std::memcpy(&specific, address, sizeof specific);
  return specific;
}

template <class Specific>
void write_to(sockaddr_storage& storage, const Specific& specific) {
  storage = {};
  std::memcpy(&storage, &specific, sizeof specific);
}

CmAddress from_ib(const sockaddr_ib& ib) {
  const std::uint64_t service_id = big_endian64(ib.sib_sid);
  return {.family = AF_IB,
          .address = IpAddress::from_bytes(ib.sib_addr.sib_raw),
          .port = static_cast<std::uint16_t>(service_id),
          .service_prefix = service_id & RDMA_IB_IP_PS_MASK,
          .service_mask = big_endian64(ib.sib_sid_mask)};
}

}  // namespace

Result<CmAddress> CmAddress::from(const sockaddr* address) {
  if (address == nullptr) return Error{EINVAL, "the address is null"};
  if (address->sa_family == AF_INET) {
    const auto in = read_as<sockaddr_in>(address);
    CmAddress result = of(IpAddress::ipv4_loopback(), big_endian16(in.sin_port));
    std::memcpy(&result.address.bytes[kIpv4Offset], &in.sin_addr, sizeof in.sin_addr);
    return result;
  }
  if (address->sa_family == AF_INET6) {
    const auto in6 = read_as<sockaddr_in6>(address);
    return CmAddress{AF_INET6, IpAddress::from_bytes(in6.sin6_addr.s6_addr), big_endian16(in6.sin6_port),
                     in6.sin6_scope_id, big_endian32(in6.sin6_flowinfo)};
  }
  if (address->sa_family == AF_IB) return from_ib(read_as<sockaddr_ib>(address));
  return Error{EINVAL, "address family {} is none of AF_INET, AF_INET6 and AF_IB", address->sa_family};
}

CmAddress CmAddress::wildcard(sa_family_t family) {
  return {family, family == AF_INET ? IpAddress::ipv4(0, 0, 0, 0) : IpAddress{}};
}

CmAddress CmAddress::of(const IpAddress& address, std::uint16_t port) {
  return {static_cast<sa_family_t>(address.is_ipv4() ? AF_INET : AF_INET6), address, port};
}

socklen_t CmAddress::size() const {
  return family == AF_INET ? sizeof(sockaddr_in) : family == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_ib);
}

void CmAddress::store(sockaddr_storage& storage) const {
  if (family == AF_INET) {
    sockaddr_in in{.sin_family = AF_INET, .sin_port = big_endian16(port)};
    std::memcpy(&in.sin_addr, &address.bytes[kIpv4Offset], sizeof in.sin_addr);
    return write_to(storage, in);
  }
  if (family == AF_INET6) {
    sockaddr_in6 in6{.sin6_family = AF_INET6,
                     .sin6_port = big_endian16(port),
                     .sin6_flowinfo = big_endian32(flow_info),
                     .sin6_scope_id = scope_id};
    std::ranges::copy(address.bytes, in6.sin6_addr.s6_addr);
    return write_to(storage, in6);
  }
  sockaddr_ib ib{.sib_family = AF_IB,
                 .sib_pkey = big_endian16(config::kDefaultPkey),
                 .sib_sid = big_endian64(service_prefix | port),
                 .sib_sid_mask = big_endian64(service_mask)};
  std::ranges::copy(address.bytes, ib.sib_addr.sib_raw);
  write_to(storage, ib);
}

}  // namespace verbena::rdmacm
