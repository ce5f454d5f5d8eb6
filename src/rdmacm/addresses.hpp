// An id's two addresses and the device that they lead to, chosen as Linux would choose them.
#pragma once

#include "rdmacm/cm_address.hpp"
#include "rdmacm/runtime.hpp"

namespace verbena::rdmacm {

struct Addresses {
  CmAddress source;
  CmAddress destination;
  Device* device = nullptr;  // Null while the source is a wildcard, or a loopback address that the fabric lacks.
  std::uint8_t hop_limit = 0;

  void store(rdma_addr& address) const;
  std::vector<std::uint8_t> request_header() const;  // What goes before the private data of a REQ or SIDR_REQ.
};

// The port is not reserved yet. The agent refuses an address that the host lacks when it is.
Result<Addresses> addresses_for_bind(Runtime& runtime, rdma_port_space space, CmAddress source);

// Linux has two ways to fail here. The outer error fails rdma_resolve_addr, and the inner one becomes ADDR_ERROR.
struct Resolution {
  Result<Addresses> outcome;
};
Result<Resolution> resolve_addresses(Runtime& runtime, rdma_port_space space, const Addresses& bound,
                                     const CmAddress& destination);

// For the id that a REQ or SIDR_REQ makes. An error if the listener is not to take the request.
Result<Addresses> addresses_of_request(Runtime& runtime, rdma_port_space space, const Addresses& listener,
                                       const ib_cm::Event& request);

}  // namespace verbena::rdmacm
