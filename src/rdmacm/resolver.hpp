// The system's resolver of host and service names, for rdma_getaddrinfo.
#pragma once

#include "rdmacm/cm_address.hpp"

namespace verbena::rdmacm {

struct ResolvedName {
  SocketAddress address;
  bool is_datagram;
};

// Gives the first result. Returns 0, or the EAI_ code of getaddrinfo. `hints` may be null.
int resolve_name(const char* node, const char* service, const rdma_addrinfo* hints, std::optional<ResolvedName>& found);

}  // namespace verbena::rdmacm
