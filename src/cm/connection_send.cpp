// What a connection does with each message that its program sends.
#include "cm/connection.hpp"
#include "cm/to_wire.hpp"

namespace verbena::cm {

Status Connection::send(const ib_cm::Message& message, Instant now) {
  return std::visit([this, now](const auto& one) { return send_one(one, now); }, message);
}

Status Connection::send_one(const ib_cm::Req& req, Instant now) {
  VERBENA_TRY(require(state_ == State::idle, "send a REQ"));
  VERBENA_TRY_LET(wire, to_wire(req, adapter_));
  wire.local_id.set(local_id_);
  wire.starting_psn.set(parameters_.receive_psn);
  is_active_ = true;
  adopt_parameters(req);
  parameters_.local_qp = req.qp_number;
  transaction_id_ = own_transaction(0);
  send_request(State::req_sent, {wire, transaction_id_, req.ece.options}, now);
  return {};
}

Status Connection::send_one(const ib_cm::Rep& rep, Instant now) {
  VERBENA_TRY(require(owes_rep(state_), "send a REP"));
  VERBENA_TRY_LET(wire, to_wire(rep, adapter_, parameters_.qp_type));
  wire.ids = ids();
  wire.starting_psn.set(parameters_.receive_psn);
  if (rep.responder_resources == ib_cm::Rep::kAsRequested) wire.responder_resources = parameters_.responder_resources;
  if (rep.initiator_depth == ib_cm::Rep::kAsRequested) wire.initiator_depth = parameters_.initiator_depth;
  parameters_.responder_resources = wire.responder_resources;
  parameters_.initiator_depth = wire.initiator_depth;
  parameters_.local_qp = rep.qp_number;
  if (!rep.accepts_alternate) parameters_.alternate.reset();
  last_response_.reset();
  send_request(State::rep_sent, {wire, transaction_id_, rep.ece.options}, now);
  return {};
}

Status Connection::send_one(const ib_cm::Rtu& rtu, Instant now) {
  VERBENA_TRY(require(owes_rtu(state_), "send an RTU"));
  VERBENA_TRY_LET(wire, to_wire(rtu));
  wire.ids = ids();
  enter(State::established);
  send_response({wire, transaction_id_});
  if (early_dreq_) receive({.packet = *early_dreq_}, now);
  return {};
}

Status Connection::send_one(const ib_cm::Rej& rej, Instant now) {
  VERBENA_TRY(require(owes_rep(state_) || owes_rtu(state_) || awaits_rtu(state_), "send a REJ"));
  VERBENA_TRY_LET(wire, to_wire(rej));
  send_response(packet_of(wire));
  if (awaits_rtu(state_)) {
    linger(now);
  } else {
    enter(State::idle);
  }
  return {};
}

Status Connection::send_one(const ib_cm::Mra& mra, Instant) {
  VERBENA_TRY(require(owes_rep(state_) || owes_rtu(state_) || owes_apr(state_), "send an MRA"));
  VERBENA_TRY_LET(wire, to_wire(mra));
  wire.ids = ids();
  std::uint64_t transaction_id = transaction_id_;
  if (owes_rep(state_)) {
    wire.answered.set(wire::kAnswersReq);
    enter(State::mra_req_sent);
  } else if (owes_rtu(state_)) {
    wire.answered.set(wire::kAnswersRep);
    enter(State::mra_rep_sent);
  } else {
    wire.answered.set(wire::kAnswersOther);
    transaction_id = last_lap_received_.value_or(0);
    enter(State::mra_lap_sent);
  }
  last_response_ = {wire, transaction_id};
  if (!mra.deferred) transmit(*last_response_);
  return {};
}

Status Connection::send_one(const ib_cm::Dreq& dreq, Instant now) {
  VERBENA_TRY(require(is_established(state_), "send a DREQ"));
  VERBENA_TRY_LET(wire, to_wire(dreq));
  send_request(State::dreq_sent, packet_of(wire), now);
  return {};
}

Status Connection::send_one(const ib_cm::Drep& drep, Instant now) {
  VERBENA_TRY(require(state_ == State::dreq_received, "send a DREP"));
  VERBENA_TRY_LET(wire, to_wire(drep));
  send_response(packet_of(wire));
  enter_timewait(now);
  return {};
}

Status Connection::send_one(const ib_cm::Lap& lap, Instant now) {
  VERBENA_TRY(require(state_ == State::established, "send a LAP"));
  VERBENA_TRY_LET(wire, to_wire(lap, adapter_));
  wire.ids = ids();
  wire.remote_qp_number.set(parameters_.remote_qp);
  wire.remote_response_timeout.set(response_timeout_);
  proposed_path_ = lap.alternate;
  send_request(State::lap_sent, {wire, own_transaction(++laps_sent_)}, now);
  return {};
}

Status Connection::send_one(const ib_cm::Apr& apr, Instant) {
  VERBENA_TRY(require(owes_apr(state_), "send an APR"));
  VERBENA_TRY_LET(wire, to_wire(apr));
  wire.ids = ids();
  if (apr.status == ib_cm::AprStatus::success) parameters_.alternate = proposed_path_;
  enter(State::established);
  send_response({wire, last_lap_received_.value_or(0)});
  return {};
}

Status Connection::send_one(const ib_cm::SidrReq& request, Instant now) {
  VERBENA_TRY(require(state_ == State::idle, "send a SIDR_REQ"));
  VERBENA_TRY_LET(wire, to_wire(request, adapter_));
  wire.request_id.set(local_id_);
  parameters_.primary = request.path;
  response_timeout_ = request.response_timeout;
  max_retries_ = request.max_retries;
  send_request(State::sidr_req_sent, {wire, own_transaction(0)}, now);
  return {};
}

Status Connection::send_one(const ib_cm::SidrRep& reply, Instant) {
  VERBENA_TRY(require(state_ == State::sidr_req_received, "send a SIDR_REP"));
  VERBENA_TRY_LET(wire, to_wire(reply));
  wire::CmPacket packet = packet_of(wire);
  packet.ece_options = reply.ece.options;
  enter(State::idle);
  transmit(packet);
  return {};
}

}  // namespace verbena::cm
