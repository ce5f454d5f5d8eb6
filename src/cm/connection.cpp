#include "cm/connection.hpp"

namespace verbena::cm {
namespace {

constexpr std::uint32_t kDreqTransaction = 0xffff'ffff;  // The REQ has number 0, and LAPs count up from 1.
constexpr std::uint8_t kMaxRemoteTimeout = 24;           // About a minute, as in the MRA of Linux.

}  // namespace

Connection::Connection(const Origin& origin, const Adapter& adapter, Outputs& outputs)
    : adapter_(adapter), outputs_(outputs), owner_(origin.owner), local_id_(origin.local_id) {
  parameters_.receive_psn = origin.receive_psn;
}

void Connection::on_deadline(Instant now, RetransmitBudget& budget) {
  if (state_ == State::timewait) {
    enter(State::idle);
    notify(ib_cm::TimewaitExit{});
  } else if (retries_left_ > 0) {
    if (state_ == State::dreq_sent && !is_lingering_ && retries_left_ == max_retries_)
      outputs_.dreq_timeouts.push_back(address_of(parameters_.primary.remote));
    --retries_left_;
    deadline_ = now + retry_timeout_;
    if (!is_peer_unverified_ || budget.spend(now)) transmit(last_request_);
  } else {
    time_out(now);
  }
}

void Connection::time_out(Instant now) {
  using Of = ib_cm::Timeout::Of;
  if (awaits_rtu(state_)) {
    notify(ib_cm::Timeout{Of::rep});
    linger(now);
  } else if (awaits_apr(state_)) {
    notify(ib_cm::Timeout{Of::lap});
    enter(State::established);
  } else if (state_ == State::dreq_sent) {
    notify(ib_cm::Timeout{Of::dreq});
    enter_timewait(now);
  } else {
    notify(ib_cm::Timeout{state_ == State::sidr_req_sent ? Of::sidr_req : Of::req});
    enter(State::idle);
  }
}

Status Connection::establish() {
  if (is_established(state_)) return Error{EISCONN, "the connection is established already"};
  VERBENA_TRY(require(awaits_rtu(state_), "be established by data"));
  enter(State::established);
  notify(ib_cm::Established{});
  return {};
}

Status Connection::migrate() {
  VERBENA_TRY(require(is_established(state_), "migrate"));
  if (!parameters_.alternate) return Error{EINVAL, "the connection has no alternate path to migrate to"};
  former_peer_ = address_of(parameters_.primary.remote);
  parameters_.primary = *parameters_.alternate;
  parameters_.alternate.reset();
  return {};
}

void Connection::close(Instant now) {
  is_lingering_ = true;
  if (state_ == State::dreq_sent) return;
  const auto teardown = teardown_message();
  if (teardown && is_established(state_)) return send_request(State::dreq_sent, teardown->packet, now);
  if (teardown) send_response(teardown->packet);
  if (awaits_rtu(state_)) return linger(now);
  enter(State::idle);
}

// The first DREQ is sent only at the first deadline, so that the peer's program sees a REJ that has just been sent.
void Connection::linger(Instant now) {
  is_lingering_ = true;
  await_response(State::dreq_sent, packet_of(wire::Dreq{}), now);
}

std::optional<Datagram> Connection::teardown_message() const {
  if (awaits_rep(state_)) {  // The peer's id is not known yet, so the peer finds its end by this adapter's GUID.
    wire::BigEndian<8> guid{};
    guid.set(adapter_.ca_guid);
    wire::Rej rej{};
    rej.reason.set(static_cast<std::uint16_t>(ib_cm::RejectReason::timeout));
    rej.information_length.set(sizeof guid);
    std::ranges::copy(guid.bytes, rej.information.begin());
    return addressed(packet_of(rej));
  }
  if (owes_rep(state_) || awaits_rtu(state_) || owes_rtu(state_)) {
    wire::Rej rej{};
    rej.reason.set(wire::kRejectConsumer);
    return addressed(packet_of(rej));
  }
  // An XRC target belongs to its domain, and may go on serving other processes.
  const bool ends_with_id = is_established(state_) && parameters_.qp_type != IBV_QPT_XRC_RECV;
  if (ends_with_id || state_ == State::dreq_sent) return addressed(packet_of(wire::Dreq{}));
  if (state_ == State::dreq_received) return addressed(packet_of(wire::Drep{}));
  if (state_ == State::sidr_req_received) return addressed(packet_of(wire::SidrRep{.status = wire::kSidrRejected}));
  return std::nullopt;
}

Result<ib_cm::QpAttributes> Connection::qp_attributes(ibv_qp_state state) const {
  const bool known = has_live_peer(state_) || (state == IBV_QPS_INIT && awaits_rep(state_));
  VERBENA_TRY(require(known, "give these QP attributes"));
  return attributes_for(state, parameters_, adapter_);
}

Result<ib_cm::QpAttributes> Connection::alternate_path_attributes() const {
  VERBENA_TRY(require(is_established(state_), "load an alternate path"));
  if (owes_apr(state_)) return attributes_for_alternate(proposed_path_, adapter_);
  if (!parameters_.alternate) return Error{EINVAL, "the connection has no alternate path to load"};
  return attributes_for_alternate(*parameters_.alternate, adapter_);
}

bool Connection::is_peer(const IpAddress& address) const {
  const auto ends_there = [&address](const ib_cm::Path& path) { return address_of(path.remote) == address; };
  return ends_there(parameters_.primary) || (parameters_.alternate && ends_there(*parameters_.alternate)) ||
         address == former_peer_ || (awaits_apr(state_) && ends_there(proposed_path_));
}

// On the passive side the peer has chosen the time-outs, which go up to hours. Another host's are capped.
os::Duration Connection::timeout_for(std::uint8_t code) const {
  const bool is_chosen_outside =
      !is_active_ && !adapter_.addresses->is_within_fabric(address_of(parameters_.primary.remote));
  return duration_of(is_chosen_outside ? std::min(code, kMaxRemoteTimeout) : code);
}

Status Connection::require(bool allowed, const char* action) const {
  if (allowed) return {};
  return refusal_in(state_, action);
}

// `req` is seen from this end, whichever sent it.
void Connection::adopt_parameters(const ib_cm::Req& req) {
  parameters_.qp_type = req.qp_type;
  parameters_.mtu = std::min(req.mtu, adapter_.mtu());
  parameters_.responder_resources = std::min(req.responder_resources, adapter_.max_responder_resources);
  parameters_.initiator_depth = std::min(req.initiator_depth, adapter_.max_initiator_depth);
  parameters_.retry_count = req.retry_count;
  parameters_.primary = req.primary;
  parameters_.alternate = req.alternate;
  response_timeout_ = req.remote_response_timeout;
  max_retries_ = req.max_retries;
}

void Connection::enter(State state) {
  state_ = state;
  deadline_.reset();
}

void Connection::enter_timewait(Instant now) {
  if (is_lingering_) return enter(State::idle);
  enter(State::timewait);
  deadline_ = now + timeout_for(parameters_.primary.ack_timeout);
}

void Connection::await_response(State state, const wire::CmPacket& packet, Instant now) {
  enter(state);
  last_request_ = packet;
  retries_left_ = max_retries_;
  // The passive side's time-out comes from the REQ and covers the way there and back.
  retry_timeout_ =
      timeout_for(response_timeout_) + (is_active_ ? duration_of(parameters_.primary.ack_timeout) : os::Duration{});
  deadline_ = now + retry_timeout_;
}

void Connection::send_request(State state, const wire::CmPacket& packet, Instant now) {
  await_response(state, packet, now);
  transmit(packet);
}

void Connection::send_response(const wire::CmPacket& packet) {
  last_response_ = packet;
  transmit(packet);
}

void Connection::transmit(const wire::CmPacket& packet) { outputs_.datagrams.push_back(addressed(packet)); }

void Connection::notify(const decltype(QueuedEvent::what)& what) {
  if (!is_lingering_) outputs_.events.push_back({owner_, what});
}

Datagram Connection::addressed(const wire::CmPacket& packet) const {
  return {address_of(parameters_.primary.local), address_of(parameters_.primary.remote), packet,
          parameters_.primary.traffic_class};
}

wire::CommunicationIds Connection::ids() const {
  wire::CommunicationIds ids{};
  ids.local.set(local_id_);
  ids.remote.set(remote_id().value_or(0));
  return ids;
}

wire::CmPacket Connection::packet_of(wire::Rej rej) const {
  rej.ids = ids();
  rej.answered.set(owes_rep(state_) ? wire::kAnswersReq : owes_rtu(state_) ? wire::kAnswersRep : wire::kAnswersOther);
  return {rej, transaction_id_};
}

wire::CmPacket Connection::packet_of(wire::Dreq dreq) const {
  dreq.ids = ids();
  dreq.remote_qp_number.set(parameters_.remote_qp);
  return {dreq, own_transaction(kDreqTransaction)};
}

wire::CmPacket Connection::packet_of(wire::Drep drep) const {
  drep.ids = ids();
  return {drep, transaction_id_};
}

wire::CmPacket Connection::packet_of(wire::SidrRep reply) const {
  reply.request_id = ids().remote;
  reply.service_id.set(service_id_);
  return {reply, transaction_id_};
}

}  // namespace verbena::cm
