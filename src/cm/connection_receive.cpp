// What a connection does with each message from its peer.
#include "cm/connection.hpp"
#include "cm/from_wire.hpp"
#include "cm/to_wire.hpp"

namespace verbena::cm {

void Connection::take_request(const Datagram& request, Handle listener) {
  const wire::CmMessage& message = request.packet.message;
  remote_id_ = wire::sender_id(message);
  is_peer_unverified_ = !adapter_.addresses->is_within_fabric(request.source);
  transaction_id_ = request.packet.transaction_id;
  if (const auto* wire = std::get_if<wire::Req>(&message)) {
    const ib_cm::Req req = from_wire(*wire);
    adopt_parameters(req);
    remote_guid_ = wire->ca_guid.get();
    parameters_.remote_qp = req.qp_number;
    parameters_.send_psn = wire->starting_psn.get();
    parameters_.rnr_retry_count = req.rnr_retry_count;
    enter(State::req_received);
  } else {
    service_id_ = std::get<wire::SidrReq>(message).service_id.get();
    parameters_.primary = request.path_back();
    enter(State::sidr_req_received);
  }
  outputs_.events.push_back({owner_, request, listener});
}

void Connection::receive(const Datagram& datagram, Instant now) {
  // A peer that knows this end's id has received a response, so its address is real.
  if (wire::receiver_id(datagram.packet.message) == local_id_) is_peer_unverified_ = false;
  const Arrival arrival{datagram.packet.transaction_id, now};
  if (std::visit([&](const auto& message) { return on_message(message, arrival); }, datagram.packet.message)) {
    notify(datagram);
  }
  if (is_lingering_) close(now);  // There is no program to answer a crossing DREQ.
}

template <class Response>
bool Connection::repeat_response() {
  if (!last_response_ || !std::holds_alternative<Response>(last_response_->message)) return false;
  transmit(*last_response_);
  return true;
}

bool Connection::on_message(const wire::Req&, const Arrival&) {
  if (state_ == State::mra_req_sent) repeat_response<wire::Mra>();
  if (is_lingering_) repeat_response<wire::Rej>();
  return false;
}

bool Connection::on_message(const wire::Rep& wire, const Arrival&) {
  if (state_ == State::mra_rep_sent) repeat_response<wire::Mra>();
  if (is_established(state_)) repeat_response<wire::Rtu>();
  if (!awaits_rep(state_)) return false;
  const ib_cm::Rep rep = from_wire(wire);
  remote_id_ = wire.ids.local.get();
  remote_guid_ = wire.ca_guid.get();
  parameters_.remote_qp = rep.qp_number;
  parameters_.send_psn = wire.starting_psn.get();
  parameters_.rnr_retry_count = rep.rnr_retry_count;
  // This end may issue fewer READs than the peer allows, but must have room for all that the peer will issue.
  parameters_.initiator_depth = std::min(rep.initiator_depth, adapter_.max_initiator_depth);
  parameters_.responder_resources = rep.responder_resources;
  if (!rep.accepts_alternate) parameters_.alternate.reset();
  enter(State::rep_received);
  return true;
}

bool Connection::on_message(const wire::Rtu&, const Arrival&) {
  if (!awaits_rtu(state_)) return false;
  enter(State::established);
  return true;
}

bool Connection::on_message(const wire::Rej& rej, const Arrival& arrival) {
  const bool early = awaits_rep(state_) || owes_rep(state_) || awaits_rtu(state_);
  const bool late = owes_rtu(state_) || is_established(state_) || state_ == State::dreq_sent;
  if (!early && !late) return false;
  if (late || ib_cm::RejectReason{rej.reason.get()} == ib_cm::RejectReason::stale_connection) {
    enter_timewait(arrival.now);
  } else {
    enter(State::idle);
  }
  return true;
}

bool Connection::on_message(const wire::Mra& mra, const Arrival& arrival) {
  const std::uint8_t answered = mra.answered.get();
  if (state_ == State::req_sent && answered == wire::kAnswersReq) {
    enter(State::mra_req_received);
  } else if (state_ == State::rep_sent && answered == wire::kAnswersRep) {
    enter(State::mra_rep_received);
  } else if (state_ == State::lap_sent && answered == wire::kAnswersOther) {
    enter(State::mra_lap_received);
  } else {
    return false;
  }
  retry_timeout_ = timeout_for(mra.service_timeout.get()) + timeout_for(parameters_.primary.ack_timeout);
  deadline_ = arrival.now + retry_timeout_;
  return true;
}

bool Connection::on_message(const wire::Dreq& dreq, const Arrival& arrival) {
  if (dreq.remote_qp_number.get() != parameters_.local_qp) return false;
  if (state_ == State::timewait) {
    transaction_id_ = arrival.transaction_id;
    if (!repeat_response<wire::Drep>()) send_response(packet_of(wire::Drep{}));
    return false;
  }
  if (owes_rtu(state_)) early_dreq_ = {dreq, arrival.transaction_id};
  if (!awaits_rtu(state_) && !is_established(state_) && state_ != State::dreq_sent) return false;
  transaction_id_ = arrival.transaction_id;
  enter(State::dreq_received);
  return true;
}

bool Connection::on_message(const wire::Drep&, const Arrival& arrival) {
  if (state_ != State::dreq_sent && state_ != State::dreq_received) return false;
  enter_timewait(arrival.now);
  return true;
}

bool Connection::on_message(const wire::Lap& lap, const Arrival& arrival) {
  if (!is_established(state_)) return false;
  if (last_lap_received_ && arrival.transaction_id <= *last_lap_received_) {
    if (last_response_ && last_response_->transaction_id == arrival.transaction_id) transmit(*last_response_);
    return false;
  }
  // Of two LAPs that cross, the active side's is taken when it is repeated, and the other is refused.
  if (owes_apr(state_) || (awaits_apr(state_) && !is_active_)) return false;
  last_lap_received_ = arrival.transaction_id;
  if (const auto reason = reason_to_reject(lap)) {
    send_response({wire::Apr{.ids = ids(), .status = static_cast<std::uint8_t>(*reason)}, arrival.transaction_id});
    return false;
  }
  proposed_path_ = from_wire(lap).alternate;
  enter(State::lap_received);
  return true;
}

std::optional<ib_cm::AprStatus> Connection::reason_to_reject(const wire::Lap& lap) const {
  const ib_cm::Path path = from_wire(lap).alternate;
  if (awaits_apr(state_)) return ib_cm::AprStatus::rejected;
  if (lap.remote_qp_number.get() != parameters_.local_qp) return ib_cm::AprStatus::invalid_qp;
  if (!check_path(path, adapter_)) return ib_cm::AprStatus::invalid_gid;
  return std::nullopt;
}

bool Connection::on_message(const wire::Apr& apr, const Arrival& arrival) {
  if (!awaits_apr(state_) || arrival.transaction_id != last_request_.transaction_id) return false;
  if (ib_cm::AprStatus{apr.status} == ib_cm::AprStatus::success) parameters_.alternate = proposed_path_;
  enter(State::established);
  return true;
}

bool Connection::on_message(const wire::SidrReq&, const Arrival&) { return false; }

bool Connection::on_message(const wire::SidrRep&, const Arrival&) {
  if (state_ != State::sidr_req_sent) return false;
  enter(State::idle);
  return true;
}

}  // namespace verbena::cm
