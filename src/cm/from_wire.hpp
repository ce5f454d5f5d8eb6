// From the messages of the wire to those of the public interface, as their receiver sees them. Spans point into the
// argument.
#pragma once

#include "cm/types.hpp"

namespace verbena::cm {

ib_cm::Event from_wire(const Datagram& datagram);

ib_cm::Req from_wire(const wire::Req& req);
ib_cm::Rep from_wire(const wire::Rep& rep);
ib_cm::Lap from_wire(const wire::Lap& lap);

// The type of QP that can answer a REQ. Empty for an unknown transport.
std::optional<ibv_qp_type> answering_qp_type(const wire::Req& req);

}  // namespace verbena::cm
