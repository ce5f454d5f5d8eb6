#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

#include "base/ip_address.hpp"
#include "base/result.hpp"
#include "fabric/session.hpp"
#include "shm/records.hpp"

namespace verbena::device {

// For an address handle. On Ethernet it fails if the host has no route to the destination.
Result<shm::Route> resolve_route(const fabric::Session& session, const ibv_ah_attr& attr);
// The same for a connected QP, whose hop limit on Ethernet is that of the host's route and not the program's.
Result<shm::Route> resolve_path(const fabric::Session& session, const ibv_ah_attr& attr);

// Why a packet on this route does not arrive at this fabric's port, if it does not.
Status check_arrives_here(const fabric::Session& session, const shm::Route& route);

// Whether a QP whose own route is `back` takes packets that come by `route`.
bool is_reverse_of(const shm::Route& route, const shm::Route& back);

}  // namespace verbena::device
