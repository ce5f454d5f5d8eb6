#pragma once

#include <netinet/in.h>

#include <bit>
#include <cstring>

#include "udp/socket.hpp"

namespace verbena::udp {

union SocketAddress {
  sockaddr any;
  sockaddr_in ipv4;
  sockaddr_in6 ipv6;

  static SocketAddress of(const Endpoint& endpoint) {
    SocketAddress made;
    if (endpoint.address.is_ipv4()) {
      made.ipv4 = {.sin_family = AF_INET, .sin_port = htons(endpoint.port)};
      std::memcpy(&made.ipv4.sin_addr, &endpoint.address.bytes[12], sizeof made.ipv4.sin_addr);
    } else {
      // The kernel looks at the scope only where the address needs one.
      made.ipv6 = {AF_INET6, htons(endpoint.port), 0, std::bit_cast<in6_addr>(endpoint.address),
                   endpoint.interface_index};
    }
    return made;
  }

  socklen_t size() const { return any.sa_family == AF_INET ? sizeof ipv4 : sizeof ipv6; }
  std::uint16_t port() const { return ntohs(any.sa_family == AF_INET ? ipv4.sin_port : ipv6.sin6_port); }
  IpAddress address() const {
    if (any.sa_family != AF_INET) return std::bit_cast<IpAddress>(ipv6.sin6_addr);
    const auto bytes = std::bit_cast<std::array<std::uint8_t, 4>>(ipv4.sin_addr);
    return IpAddress::ipv4(bytes[0], bytes[1], bytes[2], bytes[3]);
  }
};

// The control message that holds an IPv6 packet's traffic class and flow label. libc's headers lack it.
inline constexpr int kIpv6FlowInfo = 11;

}  // namespace verbena::udp
