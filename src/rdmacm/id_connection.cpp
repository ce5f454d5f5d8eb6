#include "cm/qp_parameters.hpp"
#include "rdmacm/id.hpp"
#include "report/report.hpp"
#include "wire/rdma_cm_header.hpp"

namespace verbena::rdmacm {
namespace {

constexpr std::uint8_t kMaxRetries = 7;
static_assert(ib_cm::Rep::kAsRequested == RDMA_MAX_RESP_RES && ib_cm::Rep::kAsRequested == RDMA_MAX_INIT_DEPTH);

Status check_depth(const char* name, std::uint8_t asked, std::uint8_t limit) {
  if (asked <= limit || asked == ib_cm::Rep::kAsRequested) return {};
  return Error{EINVAL, "{} is {}, and the device allows {}", name, asked, limit};
}

Error explain_ending(const rdma_cm_event& event, const CmAddress& peer) {
  using ib_cm::RejectReason;
  const auto is_rejected_for = [&](RejectReason reason) {
    return event.event == RDMA_CM_EVENT_REJECTED && event.status == static_cast<int>(reason);
  };
  const char* rule =
      "the CM at port {} of {} has refused; the status is its reason code in the InfiniBand specification";
  if (is_rejected_for(RejectReason::invalid_service_id)) {
    rule = "nobody listens on port {} of {}; start the server first, and with the same --fabric";
  } else if (is_rejected_for(RejectReason::consumer)) {
    rule = "the program at port {} of {} has called rdma_reject, or has destroyed its id or ended";
  } else if (event.status == -ETIMEDOUT) {
    rule = "port {} of {} has not answered; check --address and --udp-port at both ends, and that the peer runs";
  }
  return Error{0, rule, peer.port, peer.address};
}

}  // namespace

// The parameters with their defaults filled in and the id's QP named.
Result<rdma_conn_param> Id::checked(const rdma_conn_param* parameters) const {
  rdma_conn_param param{.responder_resources = RDMA_MAX_RESP_RES,
                        .initiator_depth = RDMA_MAX_INIT_DEPTH,
                        .retry_count = kMaxRetries,
                        .rnr_retry_count = kMaxRetries};
  if (parameters != nullptr) param = *parameters;
  if (ps == RDMA_PS_TCP) {  // rdma-core checks no other port space.
    if (parameters == nullptr && qp == nullptr) return no_qp_named();
    const cm::Adapter& adapter = runtime_.adapter();
    VERBENA_TRY(check_depth("responder_resources", param.responder_resources, adapter.max_responder_resources));
    VERBENA_TRY(check_depth("initiator_depth", param.initiator_depth, adapter.max_initiator_depth));
  }
  param.qp_num &= kMax24Bits;
  param.retry_count = std::min(param.retry_count, kMaxRetries);
  param.rnr_retry_count = std::min(param.rnr_retry_count, kMaxRetries);
  if (qp != nullptr) {
    param.qp_num = qp->qp_num;
    param.srq = qp->srq != nullptr;
  }
  return param;
}

Status Id::connect(const rdma_conn_param* parameters) {
  VERBENA_TRY(held_device());
  VERBENA_TRY_LET(locked, lock_in({State::route_resolved}, "an id connects once, after its route is resolved"));
  std::vector<std::uint8_t> data;
  if (header_size() != 0) {
    const auto header = wire::encode(wire::RdmaCmHeader{source_.address, destination_.address, source_.port});
    data.assign(header.begin(), header.end());
  }
  data.insert(data.end(), connect_prefix.begin(), connect_prefix.end());
  const std::size_t field = is_datagram() ? ib_cm::SidrReq::kMaxPrivateData : ib_cm::Req::kMaxPrivateData;
  VERBENA_TRY_LET(param, checked(parameters));
  const ib_cm::Bytes private_data = bytes_at(param.private_data, param.private_data_len);
  const std::size_t room = field - std::min(field, data.size());
  if (private_data.size() > room) return too_much_private_data(private_data.size(), room);
  data.insert(data.end(), private_data.begin(), private_data.end());

  const std::uint64_t service_id = destination_.family == AF_IB
                                       ? destination_.service_prefix | destination_.port
                                       : wire::rdma_cm_service_id(port_space_, destination_.port);
  const ib_cm::SidrReq sidr{.service_id = service_id, .path = path_, .private_data = data};
  const ib_cm::Req req{.service_id = service_id,
                       .primary = path_,
                       .qp_number = param.qp_num,
                       .qp_type = transport_,
                       .mtu = mtu_,
                       .responder_resources = param.responder_resources,
                       .initiator_depth = param.initiator_depth,
                       .retry_count = param.retry_count,
                       .rnr_retry_count = param.rnr_retry_count,
                       .flow_control = param.flow_control != 0,
                       .srq = param.srq != 0,
                       .ece = local_ece_,
                       .private_data = data};
  VERBENA_TRY(locked.send(handle_, is_datagram() ? ib_cm::Message{sidr} : req));
  state_ = State::connecting_or_connected;
  return {};
}

Status Id::establish() {
  if (qp != nullptr) return Error{EINVAL, "an id with a QP is established by rdma_get_cm_event"};
  VERBENA_TRY_LET(locked, lock());
  return answer(locked, ib_cm::Rtu{});
}

Result<bool> Id::disconnect() {
  VERBENA_TRY(held_device());
  VERBENA_TRY(fail_qp());
  VERBENA_TRY_LET(locked, lock());
  if (!has_exchange() && state_ != State::listening) return Error{EINVAL, "the id has no connection"};
  const cm::State state = locked.machine().state(handle_);
  if (cm::is_established(state)) VERBENA_TRY(locked.send(handle_, ib_cm::Dreq{}));
  if (state == cm::State::dreq_received) VERBENA_TRY(locked.send(handle_, ib_cm::Drep{}));
  const bool is_under_way = state_ == State::connecting_or_connected || state_ == State::disconnected;
  return !queued_.empty() || (is_under_way && state != cm::State::idle);
}

Status Id::notify(ibv_event_type happened) {
  VERBENA_TRY_LET(locked, lock());
  if (happened == IBV_EVENT_COMM_EST) return locked.machine().establish(handle_);
  if (happened == IBV_EVENT_PATH_MIG) return locked.machine().migrate(handle_);
  return Error{EINVAL, "event {} is neither IBV_EVENT_COMM_EST nor IBV_EVENT_PATH_MIG", happened};
}

void Id::on_queued_event(cm::LockedManager& locked, const cm::QueuedEvent& queued) {
  if (queued.listener != cm::Handle::none) return on_request(locked, queued);
  const ib_cm::Event happened = queued.event();
  if (const auto* rep = std::get_if<ib_cm::Rep>(&happened)) {
    remote_ece_ = rep->ece;
    asked_depths_ = {rep->responder_resources, rep->initiator_depth};
    if (!locked.send(handle_, kDeferredMra)) return;
  } else if (std::holds_alternative<ib_cm::Lap>(happened)) {
    if (!locked.send(handle_, ib_cm::Apr{.status = ib_cm::AprStatus::unsupported})) return;
  }
  std::unique_ptr<Event> next = translate(happened, 0);
  if (!next || !advance(*next)) return;
  if (is_datagram() && next->event == RDMA_CM_EVENT_ESTABLISHED) {
    const std::uint32_t qkey = next->param.ud.qkey;
    auto vector = cm::address_vector(path_, runtime_.adapter());
    if (qkey == 0 || (has_given_qkey_ && qkey != RDMA_UDP_QKEY)) vector = Error{EINVAL, "the peer has another Q_Key"};
    if (vector) next->param.ud.ah_attr = *vector;
    if (!vector) next = std::make_unique<Event>(RDMA_CM_EVENT_ADDR_ERROR, -vector.error().code());
  }
  post(std::move(next));
}

// Returns whether the program is told. It hears nothing of a request that it has not accepted, and of an end only once.
bool Id::advance(const Event& next) {
  const State before = state_;
  if (next.event == RDMA_CM_EVENT_TIMEWAIT_EXIT) return before == State::disconnected;
  if (next.event == RDMA_CM_EVENT_DISCONNECTED) {
    state_ = State::disconnected;
  } else if (next.status != 0 || next.event == RDMA_CM_EVENT_REJECTED || is_datagram()) {
    state_ = State::finished;
  }
  return before == State::connecting_or_connected;
}

bool Id::process_event(Event& fetched) {
  const bool is_refused = fetched.event == RDMA_CM_EVENT_REJECTED || fetched.event == RDMA_CM_EVENT_UNREACHABLE;
  if (is_refused && !failed_to_connect_) {
    // Libraries connect in order to learn whether anyone listens.
    report(Topic::probe,
           Error{0, "the connection ended in {} with status {}", rdma_event_str(fetched.event), fetched.status},
           explain_ending(fetched, destination_));
  }
  Status done;
  switch (fetched.event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
      done = publish_addresses();
      if (!done) fetched.event = RDMA_CM_EVENT_ADDR_ERROR;
      break;
    case RDMA_CM_EVENT_ROUTE_RESOLVED: publish_route(); break;
    case RDMA_CM_EVENT_CONNECT_REQUEST: return static_cast<Id*>(fetched.id)->publish_request();
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
      if (qp == nullptr) return true;
      done = complete_connection();
      fetched.event = done ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_CONNECT_ERROR;
      failed_to_connect_ = !done;
      if (!done) static_cast<void>(fail_qp());
      break;
    case RDMA_CM_EVENT_REJECTED: static_cast<void>(fail_qp()); return !failed_to_connect_;
    case RDMA_CM_EVENT_DISCONNECTED: return !failed_to_connect_;
    case RDMA_CM_EVENT_MULTICAST_JOIN:
      done = attach_qp(fetched.join);
      if (!done) fetched.event = RDMA_CM_EVENT_MULTICAST_ERROR;
      break;
    default: break;
  }
  if (!done) {
    report(Error{0, "rdma_get_cm_event gives {}", rdma_event_str(fetched.event)}, done.error());
    fetched.status = -1;  // Where the library fails, and not the kernel, rdma-core leaves the reason in errno.
    errno = done.error().code();
  }
  return true;
}

Status Id::complete_connection() {
  VERBENA_TRY_LET(theirs, remote_ece());
  if (theirs.vendor_id != 0 && theirs.vendor_id != local_ece_.vendor_id) {
    return Error{EINVAL, "the peer answered with ECE vendor {x} to {x}", theirs.vendor_id, local_ece_.vendor_id};
  }
  VERBENA_TRY(negotiate_ece(qp));
  VERBENA_TRY(ready_qp(nullptr));
  VERBENA_TRY_LET(locked, lock());
  return locked.send(handle_, ib_cm::Rtu{});
}

}  // namespace verbena::rdmacm
