#pragma once

#include <sys/socket.h>

#include <cstdint>

#include "base/ip_address.hpp"
#include "base/result.hpp"

namespace verbena::rdmacm {

// A sockaddr_in, sockaddr_in6 or sockaddr_ib.
struct CmAddress {
  sa_family_t family = AF_UNSPEC;
  IpAddress address;
  std::uint16_t port = 0;
  std::uint32_t scope_id = 0;        // Of AF_INET6.
  std::uint32_t flow_info = 0;       // Likewise, in host byte order.
  std::uint64_t service_prefix = 0;  // Of AF_IB: its service id above the port,
  std::uint64_t service_mask = 0;    // and the bits of the whole that a bind asks for.

  bool operator==(const CmAddress&) const = default;

  static Result<CmAddress> from(const sockaddr* address);
  static CmAddress wildcard(sa_family_t family);
  static CmAddress of(const IpAddress& address, std::uint16_t port);  // In the address's own family.

  bool is_mapped_ipv4() const { return family == AF_INET6 && address.is_ipv4(); }
  socklen_t size() const;
  void store(sockaddr_storage& storage) const;
};

}  // namespace verbena::rdmacm
