#include "rdmacm/connection.hpp"

namespace verbena::rdmacm {
namespace {

constexpr std::uint8_t kMaxRetries = 7;
static_assert(ib_cm::Rep::kAsRequested == RDMA_MAX_RESP_RES && ib_cm::Rep::kAsRequested == RDMA_MAX_INIT_DEPTH);

// As on Linux, a peer that repeats its REQ or REP while the program is busy is told to wait a minute more.
constexpr ib_cm::Mra kDeferredMra{.service_timeout = 24, .deferred = true};

Status check_depth(const char* name, std::uint8_t asked, std::uint8_t limit) {
  if (asked <= limit || asked == ib_cm::Rep::kAsRequested) return {};
  return Error{EINVAL, "{} is {}, and the device allows {}", name, asked, limit};
}

Status check_private_data(ib_cm::Bytes data, std::size_t room) {
  if (data.size() <= room) return {};
  return Error{EINVAL, "{} bytes of private data exceed the {} that fit; send the rest as a message", data.size(),
               room};
}

// Libraries meet this in normal use: when two processes connect to each other at once, one withdraws its request.
Error request_has_ended() {
  return Error{EINVAL, "the id's request has ended: it is rejected, or the peer has given up"}.as_answer();
}

}  // namespace

Result<rdma_conn_param> complete_conn_param(const rdma_cm_id& id, const rdma_conn_param* given,
                                            const cm::Adapter& adapter) {
  rdma_conn_param param{.responder_resources = RDMA_MAX_RESP_RES,
                        .initiator_depth = RDMA_MAX_INIT_DEPTH,
                        .retry_count = kMaxRetries,
                        .rnr_retry_count = kMaxRetries};
  if (given != nullptr) param = *given;
  if (id.ps == RDMA_PS_TCP) {  // rdma-core checks no other port space.
    if (given == nullptr && id.qp == nullptr) return no_qp_named();
    VERBENA_TRY(check_depth("responder_resources", param.responder_resources, adapter.max_responder_resources));
    VERBENA_TRY(check_depth("initiator_depth", param.initiator_depth, adapter.max_initiator_depth));
  }
  param.qp_num &= kMask24;
  param.retry_count = std::min(param.retry_count, kMaxRetries);
  param.rnr_retry_count = std::min(param.rnr_retry_count, kMaxRetries);
  if (id.qp != nullptr) {
    param.qp_num = id.qp->qp_num;
    param.srq = id.qp->srq != nullptr;
  }
  return param;
}

Status Connection::connect(cm::LockedManager& locked, std::uint64_t service_id, const Route& route,
                           std::vector<std::uint8_t> data, const rdma_conn_param& param) {
  const std::size_t field = is_datagram() ? ib_cm::SidrReq::kMaxPrivateData : ib_cm::Req::kMaxPrivateData;
  const ib_cm::Bytes private_data = bytes_at(param.private_data, param.private_data_len);
  VERBENA_TRY(check_private_data(private_data, field - std::min(field, data.size())));
  data.insert(data.end(), private_data.begin(), private_data.end());
  const ib_cm::SidrReq sidr{.service_id = service_id, .path = route.path(), .private_data = data};
  const ib_cm::Req req{.service_id = service_id,
                       .primary = route.path(),
                       .qp_number = param.qp_num,
                       .qp_type = transport_,
                       .mtu = route.mtu(),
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

Status Connection::adopt_request(cm::LockedManager& locked, cm::Handle handle, const ib_cm::Req* req) {
  if (req != nullptr) {
    VERBENA_TRY(locked.send(handle, kDeferredMra));
    remote_ece_ = req->ece;
    asked_depths_ = {req->responder_resources, req->initiator_depth};
  }
  handle_ = handle;
  is_unaccepted_ = true;
  locked.adopt(handle, owner_);
  return {};
}

Status Connection::prepare_accept(rdma_conn_param& param, const cm::Adapter& adapter) const {
  if (state_ == State::finished && !is_datagram()) return request_has_ended();
  const Depths asked = asked_depths_.value_or(Depths{});
  if (param.responder_resources == RDMA_MAX_RESP_RES) {
    param.responder_resources = std::min(asked.responder_resources, adapter.max_responder_resources);
  }
  if (param.initiator_depth == RDMA_MAX_INIT_DEPTH) {
    param.initiator_depth = std::min(asked.initiator_depth, adapter.max_initiator_depth);
  }
  return {};
}

Status Connection::accept(cm::LockedManager& locked, const rdma_conn_param& param) {
  const ib_cm::Bytes private_data = bytes_at(param.private_data, param.private_data_len);
  const ib_cm::SidrRep sidr{.qp_number = param.qp_num, .qkey = RDMA_UDP_QKEY, .private_data = private_data};
  const ib_cm::Rep rep{.qp_number = param.qp_num,
                       .responder_resources = param.responder_resources,
                       .initiator_depth = param.initiator_depth,
                       .rnr_retry_count = param.rnr_retry_count,
                       .flow_control = param.flow_control != 0,
                       .srq = param.srq != 0,
                       .ece = {remote_ece_.vendor_id, local_ece_.options},  // It names the REQ's vendor.
                       .private_data = private_data};
  // Too much private data must reject the peer too, so it is only explained afterwards.
  const Status sent = send_or_reject(locked, is_datagram() ? ib_cm::Message{sidr} : rep);
  const std::size_t room = is_datagram() ? ib_cm::SidrRep::kMaxPrivateData : ib_cm::Rep::kMaxPrivateData;
  VERBENA_TRY(check_private_data(private_data, room));
  VERBENA_TRY(sent);
  state_ = State::connecting_or_connected;
  is_unaccepted_ = false;
  asked_depths_.reset();
  return {};
}

Status Connection::send_or_reject(cm::LockedManager& locked, const ib_cm::Message& message) {
  const Status sent = locked.send(handle_, message);
  if (!sent) static_cast<void>(reject(locked, ib_cm::RejectReason::consumer, {}));
  return sent;
}

Status Connection::reject(cm::LockedManager& locked, ib_cm::RejectReason reason, ib_cm::Bytes private_data) {
  if (state_ == State::finished) return request_has_ended();
  const std::size_t room = is_datagram() ? ib_cm::SidrRep::kMaxPrivateData : ib_cm::Rej::kMaxPrivateData;
  VERBENA_TRY(check_private_data(private_data, room));
  if (cm::awaits_rep(locked.machine().state(handle_))) {
    // The peer's communication id is not known yet. Only the REJ that destroying an id sends can do without it.
    locked.destroy(std::exchange(handle_, locked.create(owner_)));
  } else {
    const ib_cm::SidrRep sidr{.status = ib_cm::SidrStatus::rejected, .private_data = private_data};
    const ib_cm::Rej rej{.reason = reason, .private_data = private_data};
    VERBENA_TRY(locked.send(handle_, is_datagram() ? ib_cm::Message{sidr} : rej));
  }
  state_ = State::finished;
  return {};
}

Result<bool> Connection::disconnect(cm::LockedManager& locked) const {
  const cm::State before = locked.machine().state(handle_);
  if (cm::is_established(before)) VERBENA_TRY(locked.send(handle_, ib_cm::Dreq{}));
  if (before == cm::State::dreq_received) VERBENA_TRY(locked.send(handle_, ib_cm::Drep{}));
  return (state_ == State::connecting_or_connected || state_ == State::disconnected) && before != cm::State::idle;
}

std::unique_ptr<Event> Connection::on_event(cm::LockedManager& locked, const ib_cm::Event& event, const Route& route) {
  if (const auto* rep = std::get_if<ib_cm::Rep>(&event)) {
    remote_ece_ = rep->ece;
    asked_depths_ = {rep->responder_resources, rep->initiator_depth};
    if (!locked.send(handle_, kDeferredMra)) return nullptr;
  } else if (std::holds_alternative<ib_cm::Lap>(event)) {
    static_cast<void>(locked.send(handle_, ib_cm::Apr{.status = ib_cm::AprStatus::unsupported}));
  }
  std::unique_ptr<Event> next = translate(event, 0);
  if (!next || !advance(*next)) return nullptr;
  if (!is_datagram() || next->event != RDMA_CM_EVENT_ESTABLISHED) return next;
  const std::uint32_t qkey = next->param.ud.qkey;
  auto vector = cm::address_vector(route.path(), locked.machine().adapter());
  if (qkey == 0 || (has_given_qkey_ && qkey != RDMA_UDP_QKEY)) vector = Error{EINVAL, "the peer has another Q_Key"};
  if (!vector) return std::make_unique<Event>(RDMA_CM_EVENT_ADDR_ERROR, -vector.error().code());
  next->param.ud.ah_attr = *vector;
  return next;
}

// Returns whether the program is told. It hears nothing of a request that it has not accepted, and of an end only once.
bool Connection::advance(const Event& next) {
  const State before = state_;
  if (next.event == RDMA_CM_EVENT_TIMEWAIT_EXIT) return before == State::disconnected;
  if (next.event == RDMA_CM_EVENT_DISCONNECTED) {
    state_ = State::disconnected;
  } else if (next.status != 0 || next.event == RDMA_CM_EVENT_REJECTED || is_datagram()) {
    state_ = State::finished;
  }
  return before == State::connecting_or_connected;
}

Result<ib_cm::QpAttributes> Connection::qp_attributes(cm::LockedManager& locked, ibv_qp_state state,
                                                      const Route& route) const {
  if (state_ == State::finished) return request_has_ended();
  if (locked.machine().state(handle_) == cm::State::idle) return Error{EINVAL, "the id's connection has ended"};
  VERBENA_TRY_LET(attributes, locked.machine().qp_attributes(handle_, state));
  ibv_qp_attr& values = attributes.values;
  if ((attributes.mask & IBV_QP_TIMEOUT) != 0) values.timeout = route.ack_timeout.value_or(values.timeout);
  // As on Linux they are not trimmed to the device's limits, so ibv_modify_qp may refuse them.
  if (asked_depths_) override_depths(attributes, asked_depths_->responder_resources, asked_depths_->initiator_depth);
  return attributes;
}

ib_cm::QpAttributes Connection::attributes_without_peer(ibv_qp_state state) {
  has_given_qkey_ = is_datagram();
  return {{.qp_state = state, .qkey = is_datagram() ? RDMA_UDP_QKEY : 0U, .port_num = config::kPortNumber},
          IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | (is_datagram() ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS)};
}

Status Connection::check_ece_vendor() const {
  if (remote_ece_.vendor_id == 0 || remote_ece_.vendor_id == local_ece_.vendor_id) return {};
  return Error{EINVAL, "the peer answered with ECE vendor {x} to {x}", remote_ece_.vendor_id, local_ece_.vendor_id};
}

void override_depths(ib_cm::QpAttributes& attributes, std::uint8_t responder_resources, std::uint8_t initiator_depth) {
  if ((attributes.mask & IBV_QP_MAX_DEST_RD_ATOMIC) != 0) attributes.values.max_dest_rd_atomic = responder_resources;
  if ((attributes.mask & IBV_QP_MAX_QP_RD_ATOMIC) != 0) attributes.values.max_rd_atomic = initiator_depth;
}

}  // namespace verbena::rdmacm
