#include "config/identity.hpp"
#include "rdmacm/id.hpp"

namespace verbena::rdmacm {
namespace {

// What Linux gives for UD, and for any id that has no peer yet: INIT's attributes, whichever state is asked for.
ib_cm::QpAttributes without_peer(ibv_qp_state state, bool is_datagram) {
  return {{.qp_state = state, .qkey = is_datagram ? RDMA_UDP_QKEY : 0U, .port_num = config::kPortNumber},
          IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | (is_datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS)};
}

void override_depths(ib_cm::QpAttributes& attributes, std::uint8_t responder_resources, std::uint8_t initiator_depth) {
  if ((attributes.mask & IBV_QP_MAX_DEST_RD_ATOMIC) != 0) attributes.values.max_dest_rd_atomic = responder_resources;
  if ((attributes.mask & IBV_QP_MAX_QP_RD_ATOMIC) != 0) attributes.values.max_rd_atomic = initiator_depth;
}

// A device need not know of ECE.
Status ece_outcome_of(const char* verb, int code) { return outcome_of(verb, code == EOPNOTSUPP ? 0 : code); }

}  // namespace

Result<ib_cm::QpAttributes> Id::qp_attributes(ibv_qp_state state) {
  VERBENA_TRY_LET(locked, lock());
  if (device_ == nullptr) return no_device_yet();
  has_given_qkey_ = is_datagram();
  if (is_datagram() || (!has_exchange() && state_ != State::listening)) return without_peer(state, is_datagram());
  if (state_ == State::finished) return request_has_ended();
  if (locked.machine().state(handle_) == cm::State::idle) return Error{EINVAL, "the id's connection has ended"};
  VERBENA_TRY_LET(attributes, locked.machine().qp_attributes(handle_, state));
  ibv_qp_attr& values = attributes.values;
  if ((attributes.mask & IBV_QP_TIMEOUT) != 0) values.timeout = options_.ack_timeout.value_or(values.timeout);
  // They are not trimmed, so a QP of a smaller adapter refuses them.
  if (asked_depths_) override_depths(attributes, asked_depths_->responder_resources, asked_depths_->initiator_depth);
  return attributes;
}

Status Id::move_qp(ibv_qp* moved, ibv_qp_state state, const rdma_conn_param* overrides) {
  VERBENA_TRY_LET(attributes, qp_attributes(state));
  if (overrides != nullptr) override_depths(attributes, overrides->responder_resources, overrides->initiator_depth);
  return outcome_of("ibv_modify_qp", ibv_modify_qp(moved, &attributes.values, attributes.mask));
}

Status Id::adopt_qp(ibv_qp* created) {
  VERBENA_TRY(negotiate_ece(created));
  VERBENA_TRY(move_qp(created, IBV_QPS_INIT));
  if (qp_type == IBV_QPT_UD) {
    ibv_qp_attr to_receive{.qp_state = IBV_QPS_RTR}, to_send{.qp_state = IBV_QPS_RTS};
    VERBENA_TRY(outcome_of("ibv_modify_qp", ibv_modify_qp(created, &to_receive, IBV_QP_STATE)));
    VERBENA_TRY(outcome_of("ibv_modify_qp", ibv_modify_qp(created, &to_send, IBV_QP_STATE | IBV_QP_SQ_PSN)));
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
  local_ece_ = {ece.vendor_id & kMax24Bits, ece.options};
  return {};
}

Result<ibv_ece> Id::remote_ece() {
  VERBENA_TRY_HOLD(lock());
  return remote_ece_;
}

}  // namespace verbena::rdmacm
