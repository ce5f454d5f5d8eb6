#include "cm/machine.hpp"

namespace verbena::cm {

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
  // On one host, the agent gives this end's REQ back to it if the filter lets it. The peer then never sees it.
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

// Brings the tables into line with a connection that may have changed. Frees the record of one that has ended.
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

}  // namespace verbena::cm
