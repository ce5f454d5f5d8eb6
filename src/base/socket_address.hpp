// The one conversion between IP addresses and the `sockaddr` family, which rdma-core's interfaces use on every system.
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <cstring>
#include <optional>

#include "base/byte_order.hpp"
#include "base/ip_address.hpp"

namespace verbena {

struct IpEndpoint {
  IpAddress address;
  std::uint16_t port = 0;
  std::uint32_t interface_index = 0;  // The scope of a link-local address.

  std::string text() const {
    return (address.is_ipv4() ? address.text() : "[" + address.text() + "]") + ":" + std::to_string(port);
  }
  auto operator<=>(const IpEndpoint&) const = default;
};

union SocketAddress {
  sockaddr any;
  sockaddr_in ipv4;
  sockaddr_in6 ipv6;

  // In the address's own family.
  static SocketAddress of(const IpEndpoint& endpoint) {
    if (!endpoint.address.is_ipv4()) return as_ipv6(endpoint);
    SocketAddress made{.ipv6 = {}};
    made.ipv4 = {.sin_family = AF_INET, .sin_port = big_endian16(endpoint.port)};
    std::memcpy(&made.ipv4.sin_addr, &endpoint.address.bytes[12], sizeof made.ipv4.sin_addr);
    return made;
  }
  // An IPv4 address becomes ::ffff:a.b.c.d.
  static SocketAddress as_ipv6(const IpEndpoint& endpoint) {
    SocketAddress made{.ipv6 = {AF_INET6, big_endian16(endpoint.port), 0, std::bit_cast<in6_addr>(endpoint.address)}};
    made.ipv6.sin6_scope_id = endpoint.interface_index;
    return made;
  }
  // Reads only as many bytes as the family has. Empty for null, and for any family but AF_INET and AF_INET6.
  static std::optional<SocketAddress> from(const sockaddr* address) {
    if (address == nullptr || (address->sa_family != AF_INET && address->sa_family != AF_INET6)) return std::nullopt;
    SocketAddress copy{.ipv6 = {}};
    copy.any.sa_family = address->sa_family;
    std::memcpy(&copy, address, copy.size());
    return copy;
  }

  bool is_ipv4() const { return any.sa_family == AF_INET; }
  socklen_t size() const { return is_ipv4() ? sizeof ipv4 : sizeof ipv6; }
  std::uint16_t port() const { return big_endian16(is_ipv4() ? ipv4.sin_port : ipv6.sin6_port); }
  IpAddress address() const {
    if (!is_ipv4()) return std::bit_cast<IpAddress>(ipv6.sin6_addr);
    const auto bytes = std::bit_cast<std::array<std::uint8_t, 4>>(ipv4.sin_addr);
    return IpAddress::ipv4(bytes[0], bytes[1], bytes[2], bytes[3]);
  }
  IpEndpoint endpoint() const { return {address(), port(), is_ipv4() ? 0 : std::uint32_t{ipv6.sin6_scope_id}}; }
};

}  // namespace verbena
