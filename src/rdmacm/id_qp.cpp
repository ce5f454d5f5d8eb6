#include "fabric/identity.hpp"
#include "rdmacm/id.hpp"

namespace verbena::rdmacm {
namespace {

Result<ib_cm::QpAttributes> datagram_attributes(ibv_qp_state state) {
  ib_cm::QpAttributes attributes{{.qp_state = state, .qkey = RDMA_UDP_QKEY, .port_num = fabric::kPortNumber},
                                 IBV_QP_STATE};
  switch (state) {
    case IBV_QPS_INIT: attributes.mask |= IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY; return attributes;
    case IBV_QPS_RTR: return attributes;
    case IBV_QPS_RTS: attributes.mask |= IBV_QP_SQ_PSN; return attributes;
    default: return Error{EINVAL, "a UD id has attributes for INIT, RTR and RTS, not for QP state {}", state};
  }
}

// A device need not know of ECE.
Status ece_outcome_of(const char* verb, int code) { return outcome_of(verb, code == EOPNOTSUPP ? 0 : code); }

}  // namespace

Result<ib_cm::QpAttributes> Id::qp_attributes(ibv_qp_state state) {
  VERBENA_TRY_LET(access, lock());
  if (verbs == nullptr) return Error{EINVAL, "the id has no device yet: bind it to an address, or resolve one"};
  if (is_datagram()) return datagram_attributes(state);
  VERBENA_TRY_LET(attributes, access.machine().qp_attributes(handle_, state));
  if (state == IBV_QPS_RTS) attributes.values.timeout = options_.ack_timeout.value_or(attributes.values.timeout);
  return attributes;
}

Status Id::move_qp(ibv_qp* moved, ibv_qp_state state, const rdma_conn_param* overrides) {
  VERBENA_TRY_LET(attributes, qp_attributes(state));
  if (overrides != nullptr && overrides->responder_resources != RDMA_MAX_RESP_RES) {
    attributes.values.max_dest_rd_atomic = overrides->responder_resources;
  }
  if (overrides != nullptr && overrides->initiator_depth != RDMA_MAX_INIT_DEPTH) {
    attributes.values.max_rd_atomic = overrides->initiator_depth;
  }
  return outcome_of("ibv_modify_qp", ibv_modify_qp(moved, &attributes.values, attributes.mask));
}

Status Id::adopt_qp(ibv_qp* created) {
  VERBENA_TRY(negotiate_ece(created));
  VERBENA_TRY(move_qp(created, IBV_QPS_INIT));
  if (is_datagram()) {
    VERBENA_TRY(move_qp(created, IBV_QPS_RTR));
    VERBENA_TRY(move_qp(created, IBV_QPS_RTS));
  }
  qp = created;
  return {};
}

// INIT comes again because the access rights depend on what the peer has asked for.
Status Id::ready_qp(const rdma_conn_param* overrides) {
  if (qp == nullptr) return {};
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) VERBENA_TRY(move_qp(qp, state, overrides));
  return {};
}

Status Id::fail_qp() {
  if (qp == nullptr) return {};
  ibv_qp_attr error{.qp_state = IBV_QPS_ERR};
  return outcome_of("ibv_modify_qp", ibv_modify_qp(qp, &error, IBV_QP_STATE));
}

// Offers the QP the peer's options, which only a device of the same vendor understands, and learns which it took.
Status Id::negotiate_ece(ibv_qp* negotiating) {
  VERBENA_TRY_LET(theirs, remote_ece());
  ibv_ece ours{};
  VERBENA_TRY(ece_outcome_of("ibv_query_ece", ibv_query_ece(negotiating, &ours)));
  if (theirs.vendor_id != 0) {
    ours.options = theirs.vendor_id == ours.vendor_id ? theirs.options : 0;
    VERBENA_TRY(ece_outcome_of("ibv_set_ece", ibv_set_ece(negotiating, &ours)));
    VERBENA_TRY(ece_outcome_of("ibv_query_ece", ibv_query_ece(negotiating, &ours)));
  }
  return set_local_ece(ours);
}

Status Id::set_local_ece(const ibv_ece& ece) {
  VERBENA_TRY_HOLD(lock());
  local_ece_ = ece;
  return {};
}

Result<ibv_ece> Id::remote_ece() {
  VERBENA_TRY_HOLD(lock());
  return remote_ece_;
}

}  // namespace verbena::rdmacm
