// What the two ends have negotiated about their QPs, as one end sees it, and the QP attributes that follow from it.
#pragma once

#include "cm/types.hpp"

namespace verbena::cm {

struct QpParameters {
  ibv_qp_type qp_type = IBV_QPT_RC;
  std::uint32_t local_qp = 0;
  std::uint32_t remote_qp = 0;
  std::uint32_t receive_psn = 0;
  std::uint32_t send_psn = 0;
  ibv_mtu mtu = IBV_MTU_4096;
  std::uint8_t responder_resources = 0;
  std::uint8_t initiator_depth = 0;
  std::uint8_t retry_count = 0;
  std::uint8_t rnr_retry_count = 0;
  ib_cm::Path primary;
  std::optional<ib_cm::Path> alternate;
};

Result<ib_cm::QpAttributes> attributes_for(ibv_qp_state state, const QpParameters& parameters, const Adapter& adapter);
// Loads and arms `path` in a QP at RTS.
Result<ib_cm::QpAttributes> attributes_for_alternate(const ib_cm::Path& path, const Adapter& adapter);
VERBENA_CM_PRIVATE Result<ibv_ah_attr> address_vector(const ib_cm::Path& path, const Adapter& adapter);

}  // namespace verbena::cm
