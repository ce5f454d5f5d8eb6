#include "cm/machine.hpp"

#include "cm/from_wire.hpp"
#include "cm/to_wire.hpp"
#include "config/identity.hpp"

namespace verbena::cm {

using ib_cm::RejectReason;

Handle Machine::create() {
  const Handle id{++handles_};
  ids_.emplace(id, Id{});
  return id;
}

void Machine::destroy(Handle id, Instant now) {
  remove(id, [now](Connection& connection) { connection.close(now); });
}

void Machine::discard(Handle id) { remove(id, &Connection::discard); }

void Machine::remove(Handle id, const std::function<void(Connection&)>& end) {
  const auto found = ids_.find(id);
  if (found == ids_.end()) return;
  stop_listening(found->second);
  if (Record* record = found->second.record) {
    end(record->connection);
    update_tables(*record);
  }
  ids_.erase(found);
}

Status Machine::listen(Handle id, std::uint64_t service_id, Filter filter) {
  VERBENA_TRY_LET(entry, find(id));
  if (state(id) != State::idle) return refusal_in(state(id), "listen");
  entry->listener = listeners_.emplace(service_id, Listener{id, std::move(filter)});
  return {};
}

Status Machine::send(Handle id, const ib_cm::Message& message, Instant now) {
  VERBENA_TRY_LET(entry, find(id));
  if (state(id) == State::listen) return refusal_in(State::listen, "send");
  if (entry->record == nullptr && records_.size() >= kMaxConnections) {
    return Error{ENOMEM, "the process has {} connections, which is the limit", records_.size()};
  }
  Record& record = entry->record != nullptr ? *entry->record : open(id, unused_id());
  const Status sent = record.connection.send(message, now);
  update_tables(record);
  return sent;
}

Status Machine::send_peer_to_peer(Handle id, const ib_cm::Req& req, Filter filter, Instant now) {
  VERBENA_TRY(send(id, req, now));
  Id& entry = ids_.at(id);
  // On one host, the agent routes this end's REQ back to it if that passes its own filter, and the peer never sees it.
  const wire::Req& sent = std::get<wire::Req>(outputs_.datagrams.back().packet.message);
  entry.receives_own_req = adapter_.addresses->owns(address_of(req.primary.remote)) && filter(sent.private_data);
  entry.listener = listeners_.emplace(req.service_id, Listener{id, std::move(filter)});
  return {};
}

Status Machine::establish(Handle id) {
  VERBENA_TRY_LET(record, find_record(id, "be established by data"));
  VERBENA_TRY(record->connection.establish());
  update_tables(*record);
  return {};
}

Status Machine::migrate(Handle id) {
  VERBENA_TRY_LET(record, find_record(id, "migrate"));
  VERBENA_TRY(record->connection.migrate());
  update_tables(*record);
  return {};
}

void Machine::on_deadline(Instant now) {
  while (!deadlines_.empty() && deadlines_.begin()->first <= now) {
    Record& record = records_.at(deadlines_.begin()->second);
    record.connection.on_deadline(now, retransmit_budget_);
    update_tables(record);
  }
}

std::optional<Instant> Machine::deadline() const {
  if (deadlines_.empty()) return std::nullopt;
  return deadlines_.begin()->first;
}

std::optional<Datagram> Machine::teardown_message(std::uint32_t communication_id) const {
  const auto found = records_.find(communication_id);
  return found == records_.end() ? std::nullopt : found->second.connection.teardown_message();
}

State Machine::state(Handle id) const {
  const auto found = ids_.find(id);
  if (found == ids_.end()) return State::idle;
  if (found->second.record != nullptr) return found->second.record->connection.state();
  return found->second.listener ? State::listen : State::idle;
}

Result<ib_cm::QpAttributes> Machine::qp_attributes(Handle id, ibv_qp_state state) const {
  if (state == IBV_QPS_INIT && this->state(id) == State::idle) return attributes_for(state, QpParameters{}, adapter_);
  VERBENA_TRY_LET(record, find_record(id, "give these QP attributes"));
  return record->connection.qp_attributes(state);
}

Result<ib_cm::QpAttributes> Machine::alternate_path_attributes(Handle id) const {
  VERBENA_TRY_LET(record, find_record(id, "load an alternate path"));
  return record->connection.alternate_path_attributes();
}

std::size_t Machine::table_entries() const {
  return ids_.size() + records_.size() + listeners_.size() + requests_.size() + remote_qps_.size() + deadlines_.size();
}

Result<Machine::Id*> Machine::find(Handle id) {
  const auto found = ids_.find(id);
  if (found == ids_.end()) return Error{EBADF, "the id has been destroyed"};
  return &found->second;
}

Result<Machine::Record*> Machine::find_record(Handle id, const char* action) const {
  const auto found = ids_.find(id);
  if (found != ids_.end() && found->second.record != nullptr) return found->second.record;
  return refusal_in(state(id), action);
}

std::uint32_t Machine::unused_id() {
  std::uint32_t local_id = numbers_.next_id();
  while (records_.contains(local_id)) local_id = numbers_.next_id();
  return local_id;
}

Machine::Record& Machine::open(Handle id, std::uint32_t local_id) {
  const Connection connection{{id, local_id, numbers_.next_psn()}, adapter_, outputs_};
  Record& record = records_.emplace(local_id, Record{connection}).first->second;
  ids_.at(id).record = &record;
  return record;
}

void Machine::stop_listening(Id& id) {
  if (id.listener) listeners_.erase(*id.listener);
  id.listener.reset();
}

// Call after anything that may have changed a connection. Frees the record of one that has ended.
void Machine::update_tables(Record& record) {
  const Connection& connection = record.connection;
  const bool ended = connection.state() == State::idle;
  index_deadline(record);
  index_remote_qp(record);
  outputs_.changed.push_back(connection.local_id());
  if (const auto owner = ids_.find(connection.owner()); owner != ids_.end() && owner->second.record == &record) {
    if (connection.state() != State::req_sent) stop_listening(owner->second);
    if (ended || connection.is_lingering()) owner->second.record = nullptr;
  }
  if (!ended) return;
  if (record.request) requests_.erase(*record.request);
  records_.erase(connection.local_id());
}

void Machine::index_deadline(Record& record) {
  const std::optional<Instant> deadline = record.connection.deadline();
  if (deadline == record.deadline) return;
  if (record.deadline) deadlines_.erase({*record.deadline, record.connection.local_id()});
  if (deadline) deadlines_.emplace(*deadline, record.connection.local_id());
  record.deadline = deadline;
}

void Machine::index_remote_qp(Record& record) {
  const Connection& connection = record.connection;
  const bool claims_qp =
      has_live_peer(connection.state()) || (connection.state() == State::dreq_sent && !connection.is_lingering());
  if (claims_qp && !record.remote_qp) {
    const QpParameters& parameters = connection.parameters();
    record.remote_qp = qp_key(address_of(parameters.primary.remote), connection.remote_guid(), parameters.remote_qp);
    remote_qps_.emplace(*record.remote_qp, &record);
  } else if (!claims_qp && record.remote_qp) {
    remote_qps_.erase(*record.remote_qp);
    record.remote_qp.reset();
  }
}

// Finding the connection or the listener that a message is for.

void Machine::on_datagram(const Datagram& datagram, Instant now) {
  if (Record* record = find_receiver(datagram)) {
    if (intercepts(*record, datagram, now)) return;
    record->connection.receive(datagram, now);
    update_tables(*record);
  } else if (const auto request = wire::service_request(datagram.packet.message)) {
    on_request(datagram, *request, now);
  } else if (const auto answer = wire::response_if_unmatched(datagram.packet)) {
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
  return {adapter_.addresses->is_within_fabric(address) ? IpAddress{} : address, guid, qp_number};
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

// True if a response to a REQ is not to reach its connection: a REJ from where a peer-to-peer end has not started yet,
// or a REP that names the QP of another connection.
bool Machine::intercepts(Record& record, const Datagram& datagram, Instant now) {
  if (!awaits_rep(record.connection.state())) return false;
  if (const auto* rej = std::get_if<wire::Rej>(&datagram.packet.message)) {
    const bool peer_may_yet_come = ids_.at(record.connection.owner()).listener.has_value();
    return peer_may_yet_come && rej->reason.get() == wire::kRejectInvalidServiceId;
  }
  const auto* rep = std::get_if<wire::Rep>(&datagram.packet.message);
  if (rep == nullptr) return false;
  if (!ends_stale_connection(qp_key(datagram.source, rep->ca_guid.get(), from_wire(*rep).qp_number), now)) return false;
  reject(datagram, RejectReason::stale_connection);
  return true;
}

void Machine::on_request(const Datagram& datagram, const wire::ServiceRequest& request, Instant now) {
  const auto* req = std::get_if<wire::Req>(&datagram.packet.message);
  if (req != nullptr) {
    const QpKey remote_qp = qp_key(datagram.source, req->ca_guid.get(), req->qp_number.get());
    if (is_superseded(remote_qp, *req)) return;
    if (ends_stale_connection(remote_qp, now)) return reject(datagram, RejectReason::stale_connection);
  }
  const Listener* listener = listener_for(datagram, request);
  if (listener == nullptr) return reject(datagram, RejectReason::invalid_service_id);
  if (const auto reason = req != nullptr ? reason_to_reject(datagram, *req) : std::nullopt)
    return reject(datagram, *reason);

  const Handle id = listener->id;
  if (Record* own = ids_.at(id).record; own != nullptr && req != nullptr) {
    if (stays_active(*own, *req)) return;
    const std::uint32_t local_id = own->connection.local_id();  // Reused, so that the peer's is_superseded() knows it.
    own->connection.discard();
    update_tables(*own);
    start_passive_side(datagram, open(id, local_id), Handle::none);
  } else if (records_.size() < kMaxConnections) {
    start_passive_side(datagram, open(create(), unused_id()), id);
  } else {
    reject(datagram, RejectReason::no_resources);
  }
}

std::optional<RejectReason> Machine::reason_to_reject(const Datagram& datagram, const wire::Req& wire) const {
  const ib_cm::Req req = from_wire(wire);
  if (!answering_qp_type(wire) || req.qp_number == 0) return RejectReason::invalid_transport;
  if (wire.mtu.get() < IBV_MTU_256 || wire.mtu.get() > adapter_.mtu()) return RejectReason::invalid_mtu;
  const bool known_pkey = (wire.pkey.get() | 0x8000) == config::kDefaultPkey;  // The top bit is only the membership.
  // Responses and data will take this path, so it must lead back to the sender and not to a third host.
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

// A peer that offers a connected QP again has forgotten that connection, which gets a DREQ. True if there was one.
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
  own.connection.retransmit();  // The peer was not listening yet when the REQ was sent.
  return true;
}

void Machine::start_passive_side(const Datagram& request, Record& record, Handle listener) {
  retransmit_budget_.on_request();
  record.request = key_of(request);
  requests_.emplace(*record.request, &record);
  record.connection.take_request(request, listener);
  update_tables(record);
}

// For a REQ, a REP or a SIDR_REQ that no connection takes.
void Machine::reject(const Datagram& datagram, RejectReason reason) {
  reply(datagram, wire::rejection_of(datagram.packet, static_cast<std::uint16_t>(reason)));
}

void Machine::reply(const Datagram& to, const wire::CmPacket& packet) {
  outputs_.datagrams.push_back({to.destination, to.source, packet, to.traffic_class});
}

}  // namespace verbena::cm
