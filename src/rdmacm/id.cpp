#include "rdmacm/id.hpp"

#include "rdmacm/failed_connection.hpp"
#include "rdmacm/queues.hpp"

namespace verbena::rdmacm {
namespace {

// Linux's is a setting, 1024 by default. Requests come faster here, and one that is dropped costs its sender 4 s.
constexpr int kMaxBacklog = 16384;

Status check_port_space(rdma_port_space space) {
  if (space == RDMA_PS_TCP || space == RDMA_PS_IB || is_datagram_port_space(space)) return {};
  const bool of_an_ip_protocol = (space & ~0xff) == (RDMA_PS_TCP & ~0xff);  // The low byte is the protocol's number.
  if (!of_an_ip_protocol) return Error{EINVAL, "{x} is no port space", space};
  warn_under_check("port-space", "an id is in a port space that Linux lacks",
                   Error{0, "there rdma_create_id fails with EINVAL for {x}; use RDMA_PS_TCP or RDMA_PS_IB", space});
  return {};
}

Result<std::shared_ptr<Channel>> given_or_new(Channel* channel, Runtime& runtime) {
  if (channel == nullptr) return Channel::create(runtime);
  VERBENA_TRY_HOLD(channel->runtime().lock());
  VERBENA_TRY(channel->check_usable());
  return channel->shared_from_this();
}

Error no_device_yet() { return Error{EINVAL, "the id has no device yet: bind it to an address, or resolve one"}; }

}  // namespace

Id::Id(Runtime& runtime, void* program_context, rdma_port_space space, ibv_qp_type type, ibv_qp_type transport)
    : rdma_cm_id{.context = program_context, .ps = space, .qp_type = type},
      runtime_(runtime),
      binding_(runtime.manager().port(), space),
      connection_(*this, transport) {}

Result<Id*> Id::create(Channel* channel, void* context, rdma_port_space space, ibv_qp_type type) {
  VERBENA_TRY(check_port_space(space));
  VERBENA_TRY_LET(runtime, Runtime::get());
  VERBENA_TRY_LET(events, given_or_new(channel, *runtime));
  // Only RDMA_PS_IB lets `type` choose the transport. A listener there with type 0 takes any.
  std::unique_ptr<Id> id{new Id{*runtime, context, space, type, space == RDMA_PS_IB ? type : qp_type_of(space)}};
  VERBENA_TRY_LET(locked, runtime->lock());
  id->channel = id->events_.use_channel(std::move(events), channel == nullptr);
  try {
    id->connection_.open(locked);
  } catch (...) {
    id->events_.channel().forget(*id);
    throw;
  }
  return id.release();
}

Status Id::destroy() {
  if (is_inherited()) return {};  // Its port and its connection are the parent's.
  acknowledge_last_event();
  const std::unique_ptr<Id> self{this};  // Gives its reservations and its device back once the lock is free.
  cm::LockedManager locked{runtime_.manager()};
  events_.await_polling_reader(locked);
  if (const Status usable = events_.channel().check_usable(); !usable) {
    report(MessageName{"would-crash"}.with("rdma_destroy_id"), Error{0, "a CM id is destroyed after its channel"},
           usable.error());
  }
  events_.channel().forget(*this);
  connection_.close(locked);
  drop_events(locked);
  events_.await_acknowledgements(locked);
  return {};
}

Status Id::migrate(Channel* target) {
  if (target == nullptr && is_synchronous()) return Error{EINVAL, "the id is synchronous already"};
  VERBENA_TRY(lock());
  VERBENA_TRY_LET(events, given_or_new(target, runtime_));
  acknowledge_last_event();
  VERBENA_TRY_LET(locked, lock());
  if (events.get() != &events_.channel()) channel = events_.use_channel(std::move(events), target == nullptr);
  events_.await_acknowledgements(locked);  // So that no thread is still busy with an event from the old channel.
  return {};
}

Result<cm::LockedManager> Id::lock() {
  VERBENA_TRY_LET(locked, runtime_.lock());
  VERBENA_TRY(events_.channel().check_usable());
  if (state_ == State::removed) return Error{ENXIO, "the id's device has been removed; destroy the id"}.as_answer();
  return std::move(locked);
}

Result<cm::LockedManager> Id::lock_in(std::initializer_list<State> states, const char* requirement) {
  VERBENA_TRY_LET(locked, lock());
  if (std::ranges::find(states, state_) == states.end()) return Error{EINVAL, requirement};
  return std::move(locked);
}

// Ends the connection and frees the port, as destroying the id would. The program still has to destroy it.
void Id::remove(cm::LockedManager& locked) {
  state_ = State::removed;
  connection_.close(locked);
  binding_.release();
}

void Id::on_channel_closed(cm::LockedManager& locked) {
  remove(locked);
  drop_events(locked);
}

void Id::on_outages_changed(cm::LockedManager& locked) {
  if (addresses_.device == nullptr || !runtime_.is_removed(*addresses_.device)) return;
  remove(locked);
  if (!connection_.is_unaccepted()) post(std::make_unique<Event>(RDMA_CM_EVENT_DEVICE_REMOVAL));
}

void Id::on_addresses_changed(cm::LockedManager&) {
  if (addresses_.device == nullptr || connection_.is_unaccepted()) return;
  const bool was_gone = std::exchange(source_is_gone_, !runtime_.addresses().owns(addresses_.source.address));
  if (source_is_gone_ && !was_gone) post(std::make_unique<Event>(RDMA_CM_EVENT_ADDR_CHANGE));
}

void Id::on_queued_event(cm::LockedManager& locked, const cm::QueuedEvent& queued) {
  if (queued.listener != cm::Handle::none) return on_request(locked, queued.id, queued.event());
  if (auto next = connection_.on_event(locked, queued.event(), route_)) post(std::move(next));
}

// Events.

void Id::post(std::unique_ptr<Event> posted) {
  posted->owner = this;
  if (posted->id == nullptr) posted->id = this;
  events_.push(std::move(posted));
}

Status Id::post_later_event(std::uint32_t type, int status, std::uint64_t argument) {
  auto posted = std::make_unique<Event>(rdma_cm_event_type{}, status);
  std::memcpy(&posted->event, &type, sizeof type);
  std::memcpy(&posted->param, &argument, sizeof argument);
  VERBENA_TRY_HOLD(lock());
  post(std::move(posted));
  return {};
}

Result<Event*> Id::fetch_event(cm::LockedManager&) {
  if (const Event& oldest = events_.oldest(); oldest.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
    VERBENA_TRY_LET(events, is_synchronous() ? Channel::create(runtime_) : events_.channel().shared_from_this());
    auto* requested = static_cast<Id*>(oldest.id);
    requested->channel = requested->events_.use_channel(std::move(events), is_synchronous());
    requested->context = context;
  }
  return events_.fetch();
}

// A request that the program has not fetched takes its new id with it, which rejects the peer.
void Id::drop_events(cm::LockedManager& locked) {
  while (const std::unique_ptr<Event> dropped = events_.remove_oldest()) {
    if (dropped->event != RDMA_CM_EVENT_CONNECT_REQUEST) continue;
    const std::unique_ptr<Id> requested{static_cast<Id*>(dropped->id)};
    requested->connection_.close(locked);
  }
}

bool Id::process_event(Event& fetched) {
  const bool is_refused = fetched.event == RDMA_CM_EVENT_REJECTED || fetched.event == RDMA_CM_EVENT_UNREACHABLE;
  if (is_refused && !failed_to_connect_) {
    report_failed_connection(fetched, {addresses_.destination, ps, route_.mtu()}, runtime_.manager().port());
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
      if (qp == nullptr) return true;  // The program moves its own QP, and calls rdma_establish.
      done = complete_connection();
      fetched.event = done ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_CONNECT_ERROR;
      failed_to_connect_ = !done;
      if (!done) static_cast<void>(move_qp_to_error(*this));
      break;
    case RDMA_CM_EVENT_REJECTED: static_cast<void>(move_qp_to_error(*this)); return !failed_to_connect_;
    case RDMA_CM_EVENT_DISCONNECTED: return !failed_to_connect_;
    case RDMA_CM_EVENT_MULTICAST_JOIN:
      done = attach_qp(fetched.join);
      if (!done) fetched.event = RDMA_CM_EVENT_MULTICAST_ERROR;
      break;
    default: break;
  }
  if (!done) {
    report("connection-failed", Error{0, "rdma_get_cm_event gives {}", rdma_event_str(fetched.event)}, done.error());
    fetched.status = -1;  // Where the library fails, and not the kernel, rdma-core leaves the reason in errno.
    errno = done.error().code();
  }
  return true;
}

void Id::acknowledge(Event* event) {
  const std::unique_ptr<Event> done{event};
  Id& id = *event->owner;
  if (const auto locked = id.runtime_.lock()) {
    id.memberships_.on_acknowledged(*event);
    id.events_.on_acknowledged();
  }
}

void Id::acknowledge_last_event() {
  if (event != nullptr) acknowledge(static_cast<Event*>(std::exchange(event, nullptr)));
}

// Addresses and the route. As in rdma-core, the public fields are brought up to date ("published") only by a bind or
// a listen, and when the program fetches an event.

Status Id::bind(const CmAddress& address) {
  VERBENA_TRY(take_address(address));
  return publish_addresses();
}

Status Id::take_address(const CmAddress& address) {
  VERBENA_TRY(lock_in({State::idle}, "the id has an address already"));
  VERBENA_TRY_LET(addresses, addresses_for_bind(runtime_, ps, address));
  VERBENA_TRY(take_port(addresses));
  if (address.family == AF_IB && runtime_.is_on_ethernet()) {
    warn_under_check(
        "af-ib", "an id has an AF_IB address on an Ethernet port",
        Error{0, "on Linux a bind to a GID and rdma_resolve_route fail there with ENODEV; use IP addresses"});
  }
  VERBENA_TRY_LET(locked, lock());
  state_ = State::bound;
  on_outages_changed(locked);  // The device may have gone since it was chosen.
  return {};
}

Status Id::take_port(Addresses addresses) {
  VERBENA_TRY_LET(port, binding_.reserve_port(addresses.source));
  VERBENA_TRY_HOLD(lock());
  binding_.hold(std::move(port));
  addresses_ = addresses;
  return {};
}

// Tells the agent of an option that has changed since the id was bound.
Status Id::bind_again() {
  {
    VERBENA_TRY_HOLD(lock());
    if (!binding_.release()) return {};
  }
  return take_port(addresses_);
}

Status Id::resolve_address(const std::optional<CmAddress>& source, const CmAddress& destination) {
  VERBENA_TRY(lock_in({State::idle, State::bound}, "the id has a destination already, or is listening"));
  if (addresses_.source.family == AF_UNSPEC) {
    CmAddress any = CmAddress::wildcard(destination.family);
    any.scope_id = destination.scope_id;
    VERBENA_TRY(take_address(source.value_or(any)));
  }
  VERBENA_TRY_LET(resolution, resolve_addresses(runtime_, ps, addresses_, destination));
  const Result<Addresses>& resolved = resolution.outcome;
  if (!resolved) report("address-error", Error{0, "rdma_resolve_addr ends in ADDR_ERROR"}, resolved.error());
  VERBENA_TRY_LET(locked, lock());
  destination.store(route.addr.dst_storage);
  if (!resolved) {
    post(std::make_unique<Event>(RDMA_CM_EVENT_ADDR_ERROR, -resolved.error().code()));
    return {};
  }
  addresses_ = *resolved;
  state_ = State::address_resolved;
  post(std::make_unique<Event>(RDMA_CM_EVENT_ADDR_RESOLVED));
  on_outages_changed(locked);
  return {};
}

Status Id::publish_addresses() {
  Device* device = nullptr;
  {
    VERBENA_TRY_HOLD(lock());
    addresses_.store(route.addr);
    device = addresses_.device;
  }
  if (device == nullptr || held_device_) return {};
  VERBENA_TRY_LET(reference, device->hold_for_id());
  verbs = device->context();
  pd = device->pd();
  port_num = config::kPortNumber;
  held_device_ = std::move(reference);
  return {};
}

Result<Device*> Id::held_device() {
  VERBENA_TRY_HOLD(lock());
  if (held_device_) return held_device_.get();
  if (addresses_.device == nullptr) return no_device_yet();
  return Error{EINVAL,
               "id->verbs is still null, and rdma-core would crash on it; fetch RDMA_CM_EVENT_ADDR_RESOLVED with "
               "rdma_get_cm_event first"};
}

Status Id::resolve_route() {
  VERBENA_TRY(held_device());
  VERBENA_TRY_HOLD(lock_in({State::address_resolved}, "a route is resolved once, after the address"));
  route_.resolve(addresses_, runtime_.adapter());
  state_ = State::route_resolved;
  post(std::make_unique<Event>(RDMA_CM_EVENT_ROUTE_RESOLVED));
  return {};
}

Status Id::set_route(const ibv_path_record& record) {
  VERBENA_TRY_HOLD(lock_in({State::address_resolved}, "a route is set once, after the address is resolved"));
  VERBENA_TRY(route_.set(record, runtime_.adapter()));
  state_ = State::route_resolved;
  post(std::make_unique<Event>(RDMA_CM_EVENT_ROUTE_RESOLVED));
  return {};
}

void Id::publish_route() {
  const cm::LockedManager locked{runtime_.manager()};
  route_.store(route, runtime_.adapter());
}

Status Id::set_type_of_service(std::uint8_t type) {
  VERBENA_TRY_HOLD(lock());
  route_.type_of_service = type;
  return {};
}

Status Id::set_ack_timeout(std::uint8_t timeout) {
  if (const ibv_qp_type type = connection_.transport(); type != IBV_QPT_RC && type != IBV_QPT_XRC_SEND) {
    return Error{EINVAL, "a QP of type {} waits for no acknowledgement", type};
  }
  VERBENA_TRY_HOLD(lock());
  route_.ack_timeout = timeout;
  return {};
}

Status Id::set_reuse_address(bool reuse) {
  {
    VERBENA_TRY_HOLD(lock());
    if (state_ != State::idle && (!reuse || state_ == State::listening)) {
      return Error{EINVAL, "address reuse cannot be turned off once an id is bound, nor on once it listens"};
    }
    if (std::exchange(binding_.reuse_address, reuse) == reuse) return {};
  }
  return bind_again();
}

Status Id::set_af_only(bool only) {
  VERBENA_TRY(lock_in({State::idle, State::bound}, "AFONLY is chosen before an id listens or resolves an address"));
  const std::optional<bool> before = std::exchange(binding_.af_only, only);
  if (before == only) return {};
  const Status bound = bind_again();
  if (bound) return {};
  binding_.af_only = before;  // Another id has the port in the other family.
  VERBENA_TRY(take_port(addresses_));
  return bound;
}

// The passive side.

Status Id::listen(int backlog) {
  VERBENA_TRY(lock_in({State::idle, State::bound}, "the id is listening already, or has a destination"));
  if (addresses_.source.family == AF_UNSPEC) VERBENA_TRY(take_address(CmAddress::wildcard(AF_INET)));
  VERBENA_TRY(publish_addresses());
  VERBENA_TRY_LET(locked, lock());
  VERBENA_TRY(binding_.listen(locked, connection_.handle(), addresses_.source));
  backlog_ = backlog > 0 ? std::min(backlog, kMaxBacklog) : kMaxBacklog;
  state_ = State::listening;
  return {};
}

Status Id::check_synchronous_listener() {
  VERBENA_TRY(lock_in({State::listening}, "the id is not listening"));
  if (!is_synchronous()) return Error{EINVAL, "the id has an event channel, and its requests arrive there"};
  return {};
}

// `request` is a REQ or a SIDR_REQ, for which the InfiniBand CM has made the id `handle`. Destroying that rejects it.
void Id::on_request(cm::LockedManager& locked, cm::Handle handle, const ib_cm::Event& request) {
  const auto* req = std::get_if<ib_cm::Req>(&request);
  const ibv_qp_type transport = req != nullptr ? req->qp_type : IBV_QPT_UD;
  if (connection_.transport() != transport && connection_.transport() != ibv_qp_type{}) return locked.destroy(handle);
  const Result<Addresses> addresses = addresses_of_request(runtime_, ps, addresses_, request);
  if (!addresses) return locked.destroy(handle);
  if (events_.queued_requests() >= backlog_) {
    // A REQ is dropped, since it will be repeated and may find room then. A SIDR_REQ is rejected.
    return req != nullptr ? locked.machine().discard(handle) : locked.destroy(handle);
  }
  std::unique_ptr<Id> requested{new Id{runtime_, nullptr, ps, qp_type, transport}};
  requested->state_ = State::connection;
  requested->addresses_ = *addresses;
  if (req != nullptr) requested->route_.take_from(*req, runtime_.adapter());
  if (!requested->connection_.adopt_request(locked, handle, req)) return locked.destroy(handle);
  std::unique_ptr<Event> announcement = translate(request, addresses_.source.header_size());
  announcement->id = requested.get();
  announcement->listen_id = this;
  post(std::move(announcement));
  static_cast<void>(requested.release());  // It is the event's now, and the program's once that is fetched.
}

// False, with the id destroyed, if its device has gone or has no PD to give.
bool Id::publish_request() {
  if (!publish_addresses()) {
    static_cast<void>(destroy());
    return false;
  }
  if (!connection_.is_datagram()) publish_route();
  return true;
}

Status Id::accept(const rdma_conn_param* given) {
  VERBENA_TRY(held_device());
  if (given == nullptr && qp == nullptr) return no_qp_named();
  VERBENA_TRY_LET(param, complete_conn_param(*this, given, runtime_.adapter()));
  {
    VERBENA_TRY_HOLD(lock());
    VERBENA_TRY(connection_.prepare_accept(param, runtime_.adapter()));
  }
  if (qp_type != IBV_QPT_UD) VERBENA_TRY(move_qp_to_rts(*this, &param));
  const Status sent = [&]() -> Status {
    VERBENA_TRY_LET(locked, lock());
    return connection_.accept(locked, param);
  }();
  if (!sent) static_cast<void>(move_qp_to_error(*this));
  return sent;
}

// The active side.

Status Id::connect(const rdma_conn_param* given) {
  VERBENA_TRY(held_device());
  VERBENA_TRY_LET(locked, lock_in({State::route_resolved}, "an id connects once, after its route is resolved"));
  VERBENA_TRY_LET(param, complete_conn_param(*this, given, runtime_.adapter()));
  std::vector<std::uint8_t> header = addresses_.request_header();
  header.insert(header.end(), connect_prefix.begin(), connect_prefix.end());
  VERBENA_TRY(connection_.connect(locked, addresses_.destination.service_id(ps), route_, std::move(header), param));
  state_ = State::connection;
  return {};
}

// The REP has come, and the id has a QP.
Status Id::complete_connection() {
  {
    VERBENA_TRY_HOLD(lock());
    VERBENA_TRY(connection_.check_ece_vendor());
  }
  VERBENA_TRY(negotiate_ece(*this, qp));
  VERBENA_TRY(move_qp_to_rts(*this, nullptr));
  VERBENA_TRY_LET(locked, lock());
  return locked.send(connection_.handle(), ib_cm::Rtu{});
}

Status Id::establish() {
  if (qp != nullptr) return Error{EINVAL, "an id with a QP is established by rdma_get_cm_event"};
  VERBENA_TRY_LET(locked, lock());
  return connection_.send_or_reject(locked, ib_cm::Rtu{});
}

// Either side.

Status Id::reject(ib_cm::RejectReason reason, ib_cm::Bytes private_data) {
  VERBENA_TRY_LET(locked, lock());
  return connection_.reject(locked, reason, private_data);
}

Result<bool> Id::disconnect() {
  VERBENA_TRY(held_device());
  VERBENA_TRY(move_qp_to_error(*this));
  VERBENA_TRY_LET(locked, lock());
  if (!listens_or_has_peer()) return Error{EINVAL, "the id has no connection"};
  VERBENA_TRY_LET(event_follows, connection_.disconnect(locked));
  return event_follows || !events_.is_empty();
}

Status Id::notify(ibv_event_type happened) {
  VERBENA_TRY_LET(locked, lock());
  if (happened == IBV_EVENT_COMM_EST) return locked.machine().establish(connection_.handle());
  if (happened == IBV_EVENT_PATH_MIG) return locked.machine().migrate(connection_.handle());
  return Error{EINVAL, "event {} is neither IBV_EVENT_COMM_EST nor IBV_EVENT_PATH_MIG", happened};
}

Result<ib_cm::QpAttributes> Id::qp_attributes(ibv_qp_state state) {
  VERBENA_TRY_LET(locked, lock());
  if (addresses_.device == nullptr) return no_device_yet();
  if (connection_.is_datagram() || !listens_or_has_peer()) return connection_.attributes_without_peer(state);
  return connection_.qp_attributes(locked, state, route_);
}

Status Id::set_local_ece(const ibv_ece& ece) {
  VERBENA_TRY_HOLD(lock());
  connection_.set_local_ece(ece);
  return {};
}

Result<ibv_ece> Id::remote_ece() {
  VERBENA_TRY_HOLD(lock());
  return connection_.remote_ece();
}

// Multicast.

Status Id::join(const CmAddress& group, bool send_only, void* join_context) {
  VERBENA_TRY_HOLD(lock_in({State::bound, State::address_resolved},
                           "an id joins a group after it is bound or has resolved an address"));
  if (addresses_.device == nullptr) {
    return Error{EINVAL, "an id that is bound to a wildcard has no device to join a group on"};
  }
  if (!connection_.is_datagram()) {
    return Error{EINVAL, "only a UD id can join a group, and this one has QP type {}", connection_.transport()};
  }
  VERBENA_TRY_LET(joined, memberships_.join(addresses_.source, group, send_only, runtime_.adapter()));
  joined->param.ud.private_data = join_context;
  connection_.on_qkey_given();
  post(std::move(joined));
  return {};
}

// A leave waits for the event that is being handled, so the membership is still there.
Status Id::attach_qp(std::uint64_t serial) {
  if (qp == nullptr) return {};
  Membership joined;
  {
    VERBENA_TRY_HOLD(lock());
    joined = memberships_.at(serial);
  }
  if (joined.send_only) return {};
  VERBENA_TRY(outcome_of("ibv_attach_mcast", ibv_attach_mcast(qp, &joined.vector.grh.dgid, joined.vector.dlid)));
  VERBENA_TRY_HOLD(lock());
  memberships_.set_attached(joined.group, true);
  return {};
}

Status Id::leave(const CmAddress& group) {
  const auto left = [&]() -> Result<std::optional<ibv_ah_attr>> {
    VERBENA_TRY_LET(locked, lock());
    return memberships_.leave(locked, events_, group, is_synchronous() ? static_cast<Event*>(event) : nullptr);
  }();
  VERBENA_TRY(left);
  if (const auto& vector = *left; vector && qp != nullptr) ibv_detach_mcast(qp, &vector->grh.dgid, vector->dlid);
  return {};
}

}  // namespace verbena::rdmacm
