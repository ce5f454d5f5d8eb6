// From the messages of the public interface to those of the wire. Each refuses a value that does not fit its field,
// and leaves to the connection the fields that only it knows: ids, PSNs and the peer's QP number.
#pragma once

#include "cm/types.hpp"

namespace verbena::cm {

Result<wire::Req> to_wire(const ib_cm::Req& req, const Adapter& adapter);
Result<wire::Rep> to_wire(const ib_cm::Rep& rep, const Adapter& adapter, ibv_qp_type qp_type);
Result<wire::Rtu> to_wire(const ib_cm::Rtu& rtu);
Result<wire::Rej> to_wire(const ib_cm::Rej& rej);
Result<wire::Mra> to_wire(const ib_cm::Mra& mra);
Result<wire::Dreq> to_wire(const ib_cm::Dreq& dreq);
Result<wire::Drep> to_wire(const ib_cm::Drep& drep);
Result<wire::Lap> to_wire(const ib_cm::Lap& lap, const Adapter& adapter);
Result<wire::Apr> to_wire(const ib_cm::Apr& apr);
Result<wire::SidrReq> to_wire(const ib_cm::SidrReq& request, const Adapter& adapter);
Result<wire::SidrRep> to_wire(const ib_cm::SidrRep& reply);

// Whether a path starts at this adapter and can lead somewhere.
Status check_path(const ib_cm::Path& path, const Adapter& adapter);

}  // namespace verbena::cm
