// The 40 bytes that begin a UD receive buffer: writing them, and finding the sender's address in them.
#pragma once

#include "device/limits.hpp"
#include "device/route.hpp"

namespace verbena::device {

using GrhArea = std::array<std::uint8_t, kGrhSize>;

// The network header of a datagram that came by `route`: a GRH, an IPv6 header, or an IPv4 header in the last 20 bytes.
GrhArea make_grh(const shm::Route& route, config::LinkLayer link_layer, std::uint32_t payload, bool has_immediate);

// ibv_init_ah_from_wc: the address that leads back to a datagram's sender.
Result<ibv_ah_attr> address_of_sender(const fabric::Session& session, std::uint8_t port, const ibv_wc& wc,
                                      const ibv_grh* grh);

// What an adapter puts in the `sl` of a RoCE completion: the kind of its network header.
constexpr std::uint8_t network_header_type(const shm::Route& route) { return route.source.is_ipv4() ? 2 : 1; }

}  // namespace verbena::device
