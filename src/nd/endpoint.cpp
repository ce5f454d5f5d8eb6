// An endpoint's QP, through the life of each connection.
#include "nd/endpoint.hpp"

#include "report/report.hpp"

namespace verbena::nd {
namespace {

constexpr std::uint8_t kRnrTimer = 12;  // 0.64 ms. The RDMA CM's own choice is a thousand times that.
constexpr int kInitAttributes = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;

struct Transition {
  ibv_qp_attr attributes;
  int mask = 0;
};

Status move_qp(ibv_qp& qp, Transition transition) {
  return outcome_of("ibv_modify_qp", ibv_modify_qp(&qp, &transition.attributes, transition.mask));
}

Result<std::array<Transition, 3>> transitions_for(rdma_cm_id& id, const ReadLimits& agreed) {
  std::array<Transition, 3> steps{
      {{{.qp_state = IBV_QPS_INIT}}, {{.qp_state = IBV_QPS_RTR}}, {{.qp_state = IBV_QPS_RTS}}}};
  for (Transition& step : steps) {
    if (rdma_init_qp_attr(&id, &step.attributes, &step.mask) != 0) {
      return Error{ND_CONNECTION_ABORTED, "the peer has given up the connection"};
    }
  }
  auto& [init, ready_to_receive, ready_to_send] = steps;
  init.attributes.qp_access_flags = IBV_ACCESS_REMOTE_WRITE | (agreed.inbound != 0 ? IBV_ACCESS_REMOTE_READ : 0);
  ready_to_receive.attributes.max_dest_rd_atomic = static_cast<std::uint8_t>(agreed.inbound);
  ready_to_receive.attributes.min_rnr_timer = kRnrTimer;
  ready_to_send.attributes.max_rd_atomic = static_cast<std::uint8_t>(agreed.outbound);
  return steps;
}

}  // namespace

// The numbers are those that Windows programs get, which count the connector as the first parameter.
Status Endpoint::check(const Capacity& capacity, const ND_ADAPTER_INFO& limits) {
  VERBENA_TRY(check_at_most(ND_INVALID_PARAMETER_8, "InboundReadLimit", capacity.read_limits.inbound,
                            limits.MaxInboundReadLimit));
  VERBENA_TRY(check_at_most(ND_INVALID_PARAMETER_9, "OutboundReadLimit", capacity.read_limits.outbound,
                            limits.MaxOutboundReadLimit));
  VERBENA_TRY(
      check_at_most(ND_INVALID_PARAMETER_4, "nInboundEntries", capacity.inbound_entries, limits.MaxInboundRequests));
  VERBENA_TRY(
      check_at_most(ND_INVALID_PARAMETER_5, "nOutboundEntries", capacity.outbound_entries, limits.MaxOutboundRequests));
  VERBENA_TRY(check_at_most(ND_INVALID_PARAMETER_6, "nInboundSge", capacity.inbound_sges, limits.MaxInboundSge));
  return check_at_most(ND_INVALID_PARAMETER_7, "nOutboundSge", capacity.outbound_sges, limits.MaxOutboundSge);
}

Endpoint::Endpoint(Parent parent, CompletionQueue& inbound, CompletionQueue& outbound, const Capacity& capacity)
    : parent_(std::move(parent)),
      outbound_(*this, outbound,
                {capacity.outbound_entries, capacity.outbound_sges, device().limits.MaxOutboundLength,
                 device().limits.MaxInlineData}),
      inbound_(*this, inbound, {capacity.inbound_entries, capacity.inbound_sges, device().limits.MaxInboundLength, 0}),
      read_limits_(capacity.read_limits) {}

Endpoint::~Endpoint() {
  const Dispatcher::Guard guard{device().dispatcher};
  destroy_qp();
}

Status Endpoint::create_qp() {
  ibv_qp_init_attr wanted{.send_cq = outbound_.results().handle(),
                          .recv_cq = inbound_.results().handle(),
                          .cap = {.max_send_wr = static_cast<std::uint32_t>(outbound_.limits().requests),
                                  .max_recv_wr = static_cast<std::uint32_t>(inbound_.limits().requests),
                                  .max_send_sge = static_cast<std::uint32_t>(outbound_.limits().sges),
                                  .max_recv_sge = static_cast<std::uint32_t>(inbound_.limits().sges),
                                  .max_inline_data = static_cast<std::uint32_t>(outbound_.limits().inline_data)},
                          .qp_type = IBV_QPT_RC};
  Owned<ibv_qp> qp;
  VERBENA_TRY(own(qp, "ibv_create_qp", ibv_create_qp(device().pd.get(), &wanted)));
  // Receives may be posted before there is a peer.
  VERBENA_TRY(move_qp(*qp, {{.qp_state = IBV_QPS_INIT, .port_num = device().port}, kInitAttributes}));
  qp_ = std::move(qp);
  return {};
}

Status Endpoint::check_free() const {
  if (is_claimed_) return Error{ND_CONNECTION_ACTIVE, "the endpoint has a connection already"};
  if (is_flushed_) return Error{ND_UNSUCCESSFUL, "the endpoint was flushed while it had no connection"};
  if (!qp_) return Error{ND_INSUFFICIENT_RESOURCES, "the endpoint got no new QP when its last connection ended"};
  return {};
}

Status Endpoint::connect(rdma_cm_id& id, const ReadLimits& agreed) {
  if (is_flushed_) return Error{ND_UNSUCCESSFUL, "the endpoint was flushed before its connection was complete"};
  VERBENA_TRY_LET(steps, transitions_for(id, agreed));
  const std::lock_guard sending{outbound_.lock()}, receiving{inbound_.lock()};
  is_connected_ = true;
  may_read_ = agreed.outbound != 0;
  for (const Transition& step : steps) VERBENA_TRY(move_qp(*qp_, step));
  return {};
}

void Endpoint::disconnect() noexcept {
  is_claimed_ = false;
  if (!is_connected_ && !is_flushed_) return;
  const std::lock_guard sending{outbound_.lock()}, receiving{inbound_.lock()};
  destroy_qp();
  is_connected_ = is_flushed_ = false;
  if (const Status created = create_qp(); !created)
    report(Error{0, "an endpoint cannot be connected again"}, created.error());
}

HRESULT Endpoint::Flush() {
  return com_method("Flush", [&] {
    return device().dispatcher.locked([&]() -> Status {
      const std::lock_guard sending{outbound_.lock()}, receiving{inbound_.lock()};
      is_flushed_ = true;
      const Status flushed = qp_ ? flush() : Status{};
      notify_waiters();
      return flushed;
    });
  });
}

// What a batch has gathered goes to the device too, which cancels it in order with the rest.
Status Endpoint::flush() {
  const std::array steps{move_qp(*qp_, {{.qp_state = IBV_QPS_ERR}, IBV_QP_STATE}), inbound_.submit(*qp_),
                         submit_outbound()};
  for (const Status& step : steps) VERBENA_TRY(step);
  return {};
}

void Endpoint::destroy_qp() noexcept {
  if (!qp_) return;
  static_cast<void>(flush());  // Whatever it fails to cancel is cancelled below.
  inbound_.results().drain();
  outbound_.results().drain();
  device().windows.revoke(*this);
  qp_.reset();
  inbound_.results().cancel_rest(inbound_.ring());
  outbound_.results().cancel_rest(outbound_.ring());
  notify_waiters();
}

void Endpoint::notify_waiters() {
  inbound_.results().notify_waiters();
  outbound_.results().notify_waiters();
}

}  // namespace verbena::nd
