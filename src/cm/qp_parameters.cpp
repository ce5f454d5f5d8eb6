#include "cm/qp_parameters.hpp"

#include "config/identity.hpp"

namespace verbena::cm {
namespace {

using ib_cm::QpAttributes;

constexpr std::uint16_t kFirstMulticastLid = 0xc000;

bool requests_reliably(ibv_qp_type type) { return type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND; }
bool responds_reliably(ibv_qp_type type) { return type == IBV_QPT_RC || type == IBV_QPT_XRC_RECV; }

Status add_alternate(QpAttributes& attributes, const ib_cm::Path& path, const Adapter& adapter) {
  VERBENA_TRY_LET(vector, address_vector(path, adapter));
  attributes.mask |= IBV_QP_ALT_PATH;
  attributes.values.alt_ah_attr = vector;
  attributes.values.alt_port_num = config::kPortNumber;
  attributes.values.alt_timeout = path.ack_timeout;
  return {};
}

void add_rearm(QpAttributes& attributes) {
  attributes.mask |= IBV_QP_PATH_MIG_STATE;
  attributes.values.path_mig_state = IBV_MIG_REARM;
}

QpAttributes for_init(const QpParameters& parameters) {
  QpAttributes init{{.qp_state = IBV_QPS_INIT, .qp_access_flags = IBV_ACCESS_REMOTE_WRITE},
                    IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT};
  if (parameters.responder_resources != 0)
    init.values.qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
  init.values.port_num = config::kPortNumber;
  return init;
}

Result<QpAttributes> for_rtr(const QpParameters& parameters, const Adapter& adapter) {
  VERBENA_TRY_LET(vector, address_vector(parameters.primary, adapter));
  QpAttributes rtr{{.qp_state = IBV_QPS_RTR,
                    .path_mtu = parameters.mtu,
                    .rq_psn = parameters.receive_psn,
                    .dest_qp_num = parameters.remote_qp,
                    .ah_attr = vector},
                   IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN};
  if (responds_reliably(parameters.qp_type)) {
    rtr.mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    rtr.values.max_dest_rd_atomic = parameters.responder_resources;
  }
  if (parameters.alternate) VERBENA_TRY(add_alternate(rtr, *parameters.alternate, adapter));
  return rtr;
}

QpAttributes for_rts(const QpParameters& parameters) {
  QpAttributes rts{{.qp_state = IBV_QPS_RTS, .sq_psn = parameters.send_psn}, IBV_QP_STATE | IBV_QP_SQ_PSN};
  if (parameters.qp_type != IBV_QPT_UC) {
    rts.mask |= IBV_QP_TIMEOUT;
    rts.values.timeout = parameters.primary.ack_timeout;
  }
  if (requests_reliably(parameters.qp_type)) {
    rts.mask |= IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    rts.values.retry_cnt = parameters.retry_count;
    rts.values.rnr_retry = parameters.rnr_retry_count;
    rts.values.max_rd_atomic = parameters.initiator_depth;
  }
  if (parameters.alternate) add_rearm(rts);
  return rts;
}

}  // namespace

Result<ibv_ah_attr> address_vector(const ib_cm::Path& path, const Adapter& adapter) {
  const IpAddress local = address_of(path.local);
  const auto index = adapter.addresses->index_of(local);
  if (!index) return Error{EADDRNOTAVAIL, "the path starts at {}, which is not in the GID table", local};
  const bool to_group_by_lid = !adapter.is_on_ethernet() && address_of(path.remote).is_multicast();
  return ibv_ah_attr{.grh = {.dgid = path.remote,
                             .flow_label = path.flow_label,
                             .sgid_index = static_cast<std::uint8_t>(*index),
                             .hop_limit = path.hop_limit,
                             .traffic_class = path.traffic_class},
                     .dlid = to_group_by_lid ? kFirstMulticastLid : adapter.lid,
                     .sl = path.service_level,
                     .is_global = 1,
                     .port_num = config::kPortNumber};
}

Result<QpAttributes> attributes_for(ibv_qp_state state, const QpParameters& parameters, const Adapter& adapter) {
  switch (state) {
    case IBV_QPS_INIT: return for_init(parameters);
    case IBV_QPS_RTR: return for_rtr(parameters, adapter);
    case IBV_QPS_RTS: return for_rts(parameters);
    default: return Error{EINVAL, "the CM has attributes for INIT, RTR and RTS, not for QP state {}", state};
  }
}

Result<QpAttributes> attributes_for_alternate(const ib_cm::Path& path, const Adapter& adapter) {
  QpAttributes attributes{{.qp_state = IBV_QPS_RTS}, IBV_QP_STATE};
  VERBENA_TRY(add_alternate(attributes, path, adapter));
  add_rearm(attributes);
  return attributes;
}

}  // namespace verbena::cm
