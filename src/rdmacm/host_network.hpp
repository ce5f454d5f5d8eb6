#pragma once

#include "base/ip_address.hpp"
#include "base/result.hpp"

// What the kernel's own network stack would say. Asking sends no packet and opens no network socket.
namespace verbena::rdmacm {

// Fails as connect() would if the kernel has no route, and succeeds if it cannot be asked.
Status check_route_to(const IpAddress& destination);

bool is_ipv6_only_by_default();

}  // namespace verbena::rdmacm
