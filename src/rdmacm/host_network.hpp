#pragma once

#include "base/ip_address.hpp"
#include "base/result.hpp"
#include "fabric/address_table.hpp"

// What the kernel's own network stack would say. Asking sends no packet and opens no network socket.
namespace verbena::rdmacm {

struct HostRoute {
  bool is_known = false;  // False where the kernel cannot be asked.
  bool stays_on_host = false;
  std::uint32_t interface_index = 0;
  IpAddress preferred_source;
};

// Fails as connect() would if the kernel has no route.
Result<HostRoute> route_to(const IpAddress& destination);

// The address of a networked fabric from which `destination` is best reached. ENODEV if none lies on the route.
Result<IpAddress> source_on(const HostRoute& route, const IpAddress& destination,
                            const fabric::AddressTable& addresses);

bool is_ipv6_only_by_default();

}  // namespace verbena::rdmacm
