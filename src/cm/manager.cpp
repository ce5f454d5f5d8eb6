#include "cm/manager.hpp"

#include "cm/per_process.hpp"
#include "config/identity.hpp"
#include "os/cancellation.hpp"
#include "os/random.hpp"
#include "report/c_boundary.hpp"

namespace verbena::cm {
namespace {

using TheManager = PerProcess<Manager, LockRank::cm_runtime>;

static_assert(Machine::kMaxConnections <= fabric::ManagementPort::kMaxTeardownMessages);

Result<Adapter> adapter_of(ibv_context* context, const fabric::ManagementPort& port) {
  ibv_device_attr device{};
  ibv_port_attr link{};
  if (const int code = ibv_query_device(context, &device)) return Error{code, "ibv_query_device failed"};
  if (const int code = ibv_query_port(context, config::kPortNumber, &link)) return Error{code, "ibv_query_port failed"};
  return Adapter{.ca_guid = port.ca_guid(),
                 .lid = link.link_layer == IBV_LINK_LAYER_INFINIBAND ? link.lid : std::uint16_t{0},
                 .max_responder_resources = static_cast<std::uint8_t>(device.max_qp_rd_atom),
                 .max_initiator_depth = static_cast<std::uint8_t>(device.max_qp_init_rd_atom),
                 .addresses = &port.addresses()};
}

fabric::ManagementDatagram encoded(const Datagram& datagram) {
  return {datagram.source, datagram.destination, wire::encode(datagram.packet), datagram.traffic_class};
}

// For work that has no caller to report to. If memory runs out a message is lost, as it might be on a wire.
template <class Work>
bool run_catching(Work&& work) noexcept {
  const Status done = without_exceptions([&]() -> Status {
    work();
    return {};
  });
  if (!done) report("out-of-resources", Error{0, "the connection manager lost a message"}, done.error());
  return static_cast<bool>(done);
}

}  // namespace

Result<Manager*> Manager::of(ibv_context* context) {
  if (context == nullptr) return Error{EINVAL, "the context is null"};
  fabric::ManagementPort* port = verbena_management_port(context);
  if (port == nullptr) return Error::from_errno("verbena_management_port");
  return TheManager::get([&]() -> Result<std::unique_ptr<Manager>> {
    VERBENA_TRY_LET(adapter, adapter_of(context, *port));
    std::unique_ptr<Manager> manager{new Manager{*port, adapter}};
    port->set_client(*manager);
    return manager;
  });
}

Manager::Manager(fabric::ManagementPort& port, const Adapter& adapter)
    : port_(port), machine_(adapter, {port.process().slot(), os::random_bits()}) {}

void Manager::forget() {
  TheManager::forget_if([](Manager&) { return true; });
}

bool Manager::is_inherited() const { return TheManager::is_inherited(this); }

Result<LockedManager> Manager::lock() {
  if (is_inherited()) return Error{EBADF, "the object was inherited through fork, and works only in the parent"};
  return LockedManager{*this};
}

void Manager::on_datagram(const fabric::ManagementDatagram& datagram) {
  const auto packet = wire::decode(datagram.mad);
  if (!packet) return;
  const LockedManager locked{*this};
  const Datagram decoded{datagram.source, datagram.destination, *packet, datagram.traffic_class};
  run_catching([&] { machine_.on_datagram(decoded, os::Clock::now()); });
}

void Manager::on_deadline() {
  const LockedManager locked{*this};
  port_deadline_.reset();
  run_catching([&] { machine_.on_deadline(os::Clock::now()); });
  for (const IpAddress& peer : std::exchange(machine_.outputs().dreq_timeouts, {})) {
    report("disconnect-waiting", Error{0, "the disconnection from {} is waiting", peer},
           Error{0,
                 "the peer has not answered the DREQ; it must answer too, with rdma_disconnect on "
                 "RDMA_CM_EVENT_DISCONNECTED"});
  }
}

void Manager::on_addresses_changed() {
  LockedManager locked{*this};
  for (const auto& entry : consumers_) run_catching([&] { entry.second->on_addresses_changed(locked); });
}

void Manager::on_outages_changed() {
  LockedManager locked{*this};
  for (auto next = consumers_.begin(); next != consumers_.end();) {
    run_catching([&locked, consumer = next++->second] { consumer->on_outages_changed(locked); });
  }
}

void Manager::deliver_events(LockedManager& locked) {
  std::deque<QueuedEvent>& events = machine_.outputs().events;
  while (!events.empty()) {
    const QueuedEvent queued = events.front();
    events.pop_front();
    const bool is_request = queued.listener != Handle::none;
    const auto found = consumers_.find(is_request ? queued.listener : queued.id);
    const bool delivered =
        found != consumers_.end() && run_catching([&] { found->second->on_queued_event(locked, queued); });
    if (is_request && !delivered) locked.destroy(queued.id);
  }
}

// The agent sends a process's teardown messages if it dies. They are set before the datagrams go and cleared after, so
// that the peer gets one or the other wherever in here the process is killed.
void Manager::send_outputs() {
  Outputs& outputs = machine_.outputs();
  for (const std::uint32_t id : outputs.changed) {
    if (const auto teardown_message = machine_.teardown_message(id)) set_teardown_message(id, *teardown_message);
  }
  for (const Datagram& datagram : outputs.datagrams) port_.send(encoded(datagram));
  for (const std::uint32_t id : outputs.changed) {
    if (!machine_.teardown_message(id)) clear_teardown_message(id);
  }
}

void Manager::set_teardown_message(std::uint32_t communication_id, const Datagram& datagram) {
  const auto unused = static_cast<std::uint32_t>(teardown_indexes_.size());  // Unless an index has been freed.
  const auto [entry, is_new] = teardown_indexes_.try_emplace(communication_id, unused);
  if (is_new && !free_teardown_indexes_.empty()) {
    entry->second = free_teardown_indexes_.back();
    free_teardown_indexes_.pop_back();
  }
  port_.set_teardown_message(entry->second, encoded(datagram));
}

void Manager::clear_teardown_message(std::uint32_t communication_id) {
  const auto found = teardown_indexes_.find(communication_id);
  if (found == teardown_indexes_.end()) return;
  port_.clear_teardown_message(found->second);
  free_teardown_indexes_.push_back(found->second);
  teardown_indexes_.erase(found);
}

// A timer that is too early is left as it is, which saves a system call for most messages.
void Manager::update_deadline() {
  const std::optional<Instant> deadline = machine_.deadline();
  const bool is_early_enough = deadline ? port_deadline_ && *port_deadline_ <= *deadline : !port_deadline_;
  if (is_early_enough) return;
  port_deadline_ = deadline;
  port_.set_deadline(deadline);
}

// NOLINTBEGIN(clang-analyzer-core.*): as in the header.

LockedManager::LockedManager(Manager& manager) : manager_(manager), lock_(manager.mutex_) {}

LockedManager::~LockedManager() {
  if (lock_.owns_lock()) flush();
}

void LockedManager::flush() noexcept {
  const os::NoCancellation no_cancellation;
  run_catching([this] { manager_.deliver_events(*this); });
  run_catching([this] { manager_.send_outputs(); });
  machine().outputs().datagrams.clear();
  machine().outputs().changed.clear();
  manager_.update_deadline();
}

Handle LockedManager::create(Consumer& consumer) {
  const Handle id = machine().create();
  adopt(id, consumer);
  return id;
}

void LockedManager::adopt(Handle id, Consumer& consumer) { manager_.consumers_[id] = &consumer; }

void LockedManager::destroy(Handle id) {
  manager_.consumers_.erase(id);
  machine().destroy(id, os::Clock::now());
}

Result<Reservation> LockedManager::listen(Handle id, const fabric::ManagementPort::Listener& listener,
                                          Machine::Filter filter) {
  if (const State state = machine().state(id); state != State::idle) return refusal_in(state, "listen");
  VERBENA_TRY_LET(allotted, manager_.port_.listen(listener));
  Reservation reservation{manager_.port_, allotted.handle};
  VERBENA_TRY(machine().listen(id, listener.service_id, std::move(filter)));
  return reservation;
}

Result<Reservation> LockedManager::send_peer_to_peer(Handle id, const ib_cm::Req& req,
                                                     const fabric::ManagementPort::Listener& listener,
                                                     Machine::Filter filter) {
  const auto allotted = manager_.port_.listen(listener);
  if (!allotted) {
    if (allotted.error().code() != EADDRINUSE) return allotted.error();
    VERBENA_TRY(send(id, req));  // The peer is on this host and came first, so it will be the passive side.
    return Reservation{};
  }
  Reservation reservation{manager_.port_, allotted->handle};
  VERBENA_TRY(machine().send_peer_to_peer(id, req, std::move(filter), os::Clock::now()));
  return reservation;
}

void LockedManager::wait(ConditionVariable& changed, Instant until) {
  flush();
  changed.wait_until(lock_, until);
}

// NOLINTEND(clang-analyzer-core.*)

}  // namespace verbena::cm
