// Turns address vectors into routes, and checks where a route leads.
#pragma once

#include <infiniband/verbs.h>

#include "base/result.hpp"
#include "fabric/session.hpp"
#include "shm/records.hpp"

namespace verbena::device {

// For an address handle. On Ethernet it fails if the host has no route to the destination.
Result<shm::Route> resolve_route(const fabric::Session& session, const ibv_ah_attr& attr);
// Like resolve_route, for a connected QP. On Ethernet its hop limit is that of the host's route, not the program's.
Result<shm::Route> resolve_path(const fabric::Session& session, const ibv_ah_attr& attr);

// Whether a packet on this route arrives at this fabric's port.
Status check_arrives_here(const fabric::Session& session, const shm::Route& route);

// Whether a QP whose own route is `back` takes packets that come by `route`.
bool is_reverse_of(const shm::Route& route, const shm::Route& back);

}  // namespace verbena::device
