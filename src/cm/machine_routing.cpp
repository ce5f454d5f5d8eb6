#include "cm/from_wire.hpp"
#include "cm/machine.hpp"
#include "cm/to_wire.hpp"
#include "config/identity.hpp"

namespace verbena::cm {

using ib_cm::RejectReason;

void Machine::on_datagram(const Datagram& datagram, Instant now) {
  if (Record* record = find_receiver(datagram)) {
    if (intercepts(*record, datagram, now)) return;
    record->connection.receive(datagram, now);
    update_tables(*record);
  } else if (const auto request = wire::service_request(datagram.packet.message)) {
    on_request(datagram, *request, now);
  } else if (const auto answer = wire::answer_of_nobody(datagram.packet)) {
    reply(datagram, *answer);
  }
}

Machine::RequestKey Machine::key_of(const Datagram& request) {
  const wire::CmMessage& message = request.packet.message;
  RequestKey key{.address = request.source, .id = wire::sender_id(message)};
  if (const auto* req = std::get_if<wire::Req>(&message)) {
    key.guid = req->ca_guid.get();
  } else if (const auto* rej = std::get_if<wire::Rej>(&message)) {
    wire::BigEndian<8> guid{};
    std::copy_n(rej->information.begin(), sizeof guid, guid.bytes.begin());
    key.guid = guid.get();
  }
  return key;
}

Machine::QpKey Machine::qp_key(const IpAddress& address, std::uint64_t guid, std::uint32_t qp_number) const {
  return {adapter_.addresses->owns(address) ? IpAddress{} : address, guid, qp_number};
}

Machine::Record* Machine::find_receiver(const Datagram& datagram) {
  const wire::CmMessage& message = datagram.packet.message;
  const std::uint32_t receiver = wire::receiver_id(message);
  if (wire::service_request(message) || (receiver == 0 && std::holds_alternative<wire::Rej>(message))) {
    const auto found = requests_.find(key_of(datagram));
    return found == requests_.end() ? nullptr : found->second;
  }
  const auto found = records_.find(receiver);
  if (found == records_.end() || !found->second.connection.is_peer(datagram.source)) return nullptr;
  const std::uint32_t sender = wire::sender_id(message);
  return found->second.connection.remote_id().value_or(sender) == sender ? &found->second : nullptr;
}

// Deals with the answers to a REQ that concern more than its connection.
bool Machine::intercepts(Record& record, const Datagram& datagram, Instant now) {
  if (!awaits_rep(record.connection.state())) return false;
  if (const auto* rej = std::get_if<wire::Rej>(&datagram.packet.message)) {
    const bool peer_may_yet_come = ids_.at(record.connection.owner()).listener.has_value();
    return peer_may_yet_come && rej->reason.get() == wire::kRejectInvalidServiceId;
  }
  const auto* rep = std::get_if<wire::Rep>(&datagram.packet.message);
  if (rep == nullptr) return false;
  if (!ends_stale_connection(qp_key(datagram.source, rep->ca_guid.get(), from_wire(*rep).qp_number), now)) return false;
  refuse(datagram, RejectReason::stale_connection);
  return true;
}

void Machine::on_request(const Datagram& datagram, const wire::ServiceRequest& request, Instant now) {
  const auto* req = std::get_if<wire::Req>(&datagram.packet.message);
  if (req != nullptr) {
    const QpKey remote_qp = qp_key(datagram.source, req->ca_guid.get(), req->qp_number.get());
    if (is_superseded(remote_qp, *req)) return;
    if (ends_stale_connection(remote_qp, now)) return refuse(datagram, RejectReason::stale_connection);
  }
  const Listener* listener = listener_for(datagram, request);
  if (listener == nullptr) return refuse(datagram, RejectReason::invalid_service_id);
  if (const auto reason = req != nullptr ? reason_to_reject(datagram, *req) : std::nullopt)
    return refuse(datagram, *reason);

  const Handle id = listener->id;
  if (Record* own = ids_.at(id).record; own != nullptr && req != nullptr) {
    if (stays_active(*own, *req)) return;
    const std::uint32_t local_id = own->connection.local_id();  // Kept, for is_superseded at the other end.
    own->connection.discard();
    update_tables(*own);
    accept_request(datagram, open(id, local_id), Handle::none);
  } else if (records_.size() < kMaxConnections) {
    accept_request(datagram, open(create(), unused_id()), id);
  } else {
    refuse(datagram, RejectReason::no_resources);
  }
}

std::optional<RejectReason> Machine::reason_to_reject(const Datagram& datagram, const wire::Req& wire) const {
  const ib_cm::Req req = from_wire(wire);
  if (!answering_qp_type(wire) || req.qp_number == 0) return RejectReason::invalid_transport;
  if (wire.mtu.get() < IBV_MTU_256 || wire.mtu.get() > adapter_.mtu()) return RejectReason::invalid_mtu;
  const bool known_pkey = (wire.pkey.get() | 0x8000) == config::kDefaultPkey;  // The top bit is only the membership.
  // Answers and data take the path, so one that led elsewhere would aim them at a third party.
  const bool came_by_path =
      address_of(req.primary.remote) == datagram.source && address_of(req.primary.local) == datagram.destination;
  if (!known_pkey || !came_by_path || !check_path(req.primary, adapter_)) return RejectReason::invalid_gid;
  if (req.alternate && !check_path(*req.alternate, adapter_)) return RejectReason::invalid_alternate_gid;
  return std::nullopt;
}

// Whether this is a late REQ of a peer-to-peer end that has since become the passive side.
bool Machine::is_superseded(const QpKey& remote_qp, const wire::Req& req) const {
  const auto found = remote_qps_.find(remote_qp);
  return found != remote_qps_.end() && found->second->connection.remote_id() == req.local_id.get();
}

// A peer that offers a QP anew has forgotten the connection that it was in.
bool Machine::ends_stale_connection(const QpKey& remote_qp, Instant now) {
  const auto found = remote_qps_.find(remote_qp);
  if (found == remote_qps_.end()) return false;
  if (Record& stale = *found->second; stale.connection.send(ib_cm::Dreq{}, now)) update_tables(stale);
  return true;
}

const Machine::Listener* Machine::listener_for(const Datagram& datagram, const wire::ServiceRequest& request) const {
  const auto [first, last] = listeners_.equal_range(request.service_id);
  for (auto candidate = first; candidate != last; ++candidate) {
    const Listener& listener = candidate->second;
    const bool peer_to_peer = ids_.at(listener.id).record != nullptr;
    if (peer_to_peer && !std::holds_alternative<wire::Req>(datagram.packet.message)) continue;
    if (listener.filter(request.private_data)) return &listener;
  }
  return nullptr;
}

// Of two peer-to-peer ends, the one with the greater CA GUID, or else QP number, stays active.
bool Machine::stays_active(Record& own, const wire::Req& req) {
  const std::pair mine{adapter_.ca_guid, own.connection.parameters().local_qp};
  const std::pair<std::uint64_t, std::uint32_t> theirs{req.ca_guid.get(), req.qp_number.get()};
  if (mine == theirs) return true;  // It is this end's own REQ.
  if (mine < theirs || ids_.at(own.connection.owner()).receives_own_req) return false;
  own.connection.retransmit();  // The peer was not there for the earlier ones.
  return true;
}

void Machine::accept_request(const Datagram& request, Record& record, Handle listener) {
  retransmit_budget_.on_request();
  record.request = key_of(request);
  requests_.emplace(*record.request, &record);
  record.connection.take_request(request, listener);
  update_tables(record);
}

// Refuses a REQ, a REP or a SIDR_REQ for which there is no connection to do so.
void Machine::refuse(const Datagram& datagram, RejectReason reason) {
  const wire::CmPacket& packet = datagram.packet;
  if (std::holds_alternative<wire::SidrReq>(packet.message)) {
    const bool nobody = reason == RejectReason::invalid_service_id;
    if (const auto answer = nobody ? wire::answer_of_nobody(packet) : wire::refusal_by_consumer(packet)) {
      reply(datagram, *answer);
    }
    return;
  }
  wire::Rej rej{};
  rej.ids.local.set(wire::receiver_id(packet.message));
  rej.ids.remote.set(wire::sender_id(packet.message));
  rej.answered.set(std::holds_alternative<wire::Req>(packet.message) ? wire::kAnswersReq : wire::kAnswersRep);
  rej.reason.set(static_cast<std::uint16_t>(reason));
  reply(datagram, {rej, packet.transaction_id});
}

void Machine::reply(const Datagram& to, const wire::CmPacket& packet) {
  outputs_.datagrams.push_back({to.destination, to.source, packet, to.traffic_class});
}

}  // namespace verbena::cm
