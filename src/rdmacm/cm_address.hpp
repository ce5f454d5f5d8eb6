// An address of the RDMA CM: a sockaddr_in, sockaddr_in6 or sockaddr_ib, in host byte order.
#pragma once

#include <infiniband/ib.h>
#include <rdma/rdma_cma.h>

#include "base/socket_address.hpp"
#include "wire/rdma_cm_header.hpp"

namespace verbena::rdmacm {

constexpr bool is_datagram_port_space(int space) { return space == RDMA_PS_UDP || space == RDMA_PS_IPOIB; }
constexpr ibv_qp_type qp_type_of(int space) { return is_datagram_port_space(space) ? IBV_QPT_UD : IBV_QPT_RC; }

struct CmAddress {
  sa_family_t family = AF_UNSPEC;
  IpAddress address;
  std::uint16_t port = 0;
  std::uint32_t scope_id = 0;        // Of AF_INET6.
  std::uint32_t flow_info = 0;       // Of AF_INET6.
  std::uint64_t service_prefix = 0;  // Of AF_IB: the bits of its service id above the port.
  std::uint64_t service_mask = 0;    // Of AF_IB: which bits of the service id a bind asks for.

  bool operator==(const CmAddress&) const = default;

  static Result<CmAddress> from(const sockaddr* address);
  static CmAddress wildcard(sa_family_t family) {
    return {family, family == AF_INET ? IpAddress::ipv4(0, 0, 0, 0) : IpAddress{}};
  }
  static CmAddress of(const IpAddress& address, std::uint16_t port) {
    return {static_cast<sa_family_t>(address.is_ipv4() ? AF_INET : AF_INET6), address, port};
  }

  bool is_mapped_ipv4() const { return family == AF_INET6 && address.is_ipv4(); }
  // An AF_IB address brings its own port space.
  std::uint64_t service_id(rdma_port_space space) const {
    return family == AF_IB ? service_prefix | port : wire::rdma_cm_service_id(space, port);
  }
  std::size_t header_size() const { return family == AF_IB ? 0 : wire::kRdmaCmHeaderSize; }  // In a request.
  socklen_t size() const {
    return family == AF_INET ? sizeof(sockaddr_in) : family == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_ib);
  }
  void store(sockaddr_storage& storage) const;
};

}  // namespace verbena::rdmacm
