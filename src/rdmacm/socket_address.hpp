#pragma once

#include <sys/socket.h>

#include <cstdint>

#include "base/ip_address.hpp"
#include "base/result.hpp"

namespace verbena::rdmacm {

// A sockaddr_in, sockaddr_in6 or sockaddr_ib.
struct SocketAddress {
  sa_family_t family = AF_UNSPEC;
  IpAddress address;
  std::uint16_t port = 0;
  std::uint32_t scope_id = 0;    // Of AF_INET6.
  std::uint16_t port_space = 0;  // Of AF_IB, whose service id holds one. 0 leaves the choice to the id.

  static Result<SocketAddress> from(const sockaddr* address);
  static SocketAddress wildcard(sa_family_t family);
  static SocketAddress of(const IpAddress& address, std::uint16_t port);  // In the address's own family.

  socklen_t store(sockaddr_storage& storage) const;  // Returns the size of what it stored.
};

}  // namespace verbena::rdmacm
