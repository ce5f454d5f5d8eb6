#include "device/device.hpp"

#include "config/identity.hpp"
#include "device/async_events.hpp"
#include "device/attributes.hpp"
#include "device/completion_queue.hpp"
#include "device/queue_pair.hpp"
#include "device/shared_receive_queue.hpp"
#include "os/backoff.hpp"
#include "shm/wire_counters.hpp"

namespace verbena::device {
namespace {

// After work for a peer more usually follows, and a wake-up costs the peer tens of microseconds.
constexpr auto kServiceLinger = std::chrono::microseconds{60};

constexpr std::size_t kMostParkedRetriesOfACall = 8;  // The service thread does the rest.
constexpr std::size_t kFewCqsToSettle = 8;

constexpr std::uint32_t kLeastRecordOfAQp = 256;  // In bytes, in any table.

// The name and value of the attribute that limits a kind of object.
std::pair<const char*, std::uint64_t> limit_of(ObjectKind kind, const config::Limits& limits) {
  switch (kind) {
    case ObjectKind::queue_pair: return {"max_qp", limits.max_qp};
    case ObjectKind::memory_window: return {"max_mw", limits.max_mw};
    case ObjectKind::memory_region: return {"max_mr", limits.max_mr};
    case ObjectKind::address_handle: return {"max_ah", limits.max_ah};
    case ObjectKind::shared_receive_queue: return {"max_srq", limits.max_srq};
    case ObjectKind::completion_queue: return {"max_cq", limits.max_cq};
    case ObjectKind::protection_domain: return {"max_pd", limits.max_pd};
    default: return {"", config::Limits::kNone};
  }
}

template <class T>
Status make_registry(std::optional<Registry<T>>& registry, std::uint32_t size, std::uint32_t rest,
                     IndexPool::Order order) {
  VERBENA_TRY_LET(pointers, os::Mapping::anonymous(size * sizeof(void*)));
  registry.emplace(std::move(pointers), IndexPool{size, rest, order});
  return {};
}

}  // namespace

Result<Device*> Device::open(const config::Settings& settings, const TransportMaker& make_transport) {
  os::BiasedLock::enable_bias();
  VERBENA_TRY_LET(notifier_client, os::NotifierClient::create());
  VERBENA_TRY_LET(notifier, os::Notifier::create());
  VERBENA_TRY_LET(session, fabric::Session::join(settings));
  std::unique_ptr<Device> device{new Device{std::move(session), std::move(notifier_client), std::move(notifier)}};
  VERBENA_TRY(device->set_up(make_transport));
  VERBENA_TRY(device->session_->start(*device));
  device->page_watch_.start();
  return device.release();
}

Device::Device(std::unique_ptr<fabric::Session> session, os::NotifierClient notifier_client, os::Notifier notifier)
    : link_layer_(session->settings().link_layer),
      port_mtu_(session->addresses().port_mtu()),
      session_(std::move(session)),
      limits_(limits_in_force(session_->settings().limits)),
      notifier_client_(std::move(notifier_client)),
      notifier_(std::move(notifier)),
      multicast_groups_(*this) {}

Status Device::set_up(const TransportMaker& make_transport) {
  VERBENA_TRY_LET(file, os::duplicate(session_->process_file()));
  VERBENA_TRY_LET(view, shm::ProcessView::open(std::move(file), notifier_client_));
  view_ = std::move(view);
  tables_ = &view_->tables();
  tables_->service_notifier = notifier_.address();
  for (const std::uint32_t slot : {0U, shm::kSlotCount - 1}) {
    enrol_visitor(*tables_, slot, session_->presence(), notifier_.address());
  }
  announced_outages_ = outages();
  if (const auto& failed = session_->settings().failed_request) doom_ = {static_cast<ibv_wc_status>(failed->status)};
  heap_.emplace(*view_);
  // On a network they are all that stands between a stranger and this process's memory.
  const bool hides_numbers = session_->settings().is_networked();
  keys_.emplace(*view_, hides_numbers ? IndexPool::Order::random : IndexPool::Order::from_zero);
  const auto order = hides_numbers ? IndexPool::Order::random : IndexPool::Order::from_anywhere;

  // Peers hold QP and SRQ numbers for a long time, so those rest longest.
  VERBENA_TRY(make_registry(qps_, shm::kMaxQp, shm::kMaxQp / 4, order));
  VERBENA_TRY(make_registry(srqs_, shm::kMaxSrq, shm::kMaxSrq / 4, order));
  VERBENA_TRY(make_registry(cqs_, shm::kMaxCq, 64, IndexPool::Order::from_zero));

  VERBENA_TRY_LET(transport, make_transport(*this));
  transport_ = std::move(transport);
  const auto retry = [this](std::uint32_t index, bool may_park) {
    QueuePair* qp = qps_->find(index);
    return qp != nullptr ? qp->retry(may_park) : std::nullopt;
  };
  VERBENA_TRY(backlog_.start(
      session_->loop(), [this] { on_tick(); }, retry));
  VERBENA_TRY(departures_.start(*session_, *tables_, [this](shm::ProcessId process) { clean_up_after(process); }));
  VERBENA_TRY_LET(timer, os::Timer::create(session_->loop(), [this] { look_for_oversights(); }));
  oversight_timer_ = std::move(timer);
  return session_->loop().watch(notifier_.fd(), [this] { on_notified(); });
}

void Device::release_qp(std::uint32_t index) {
  const std::uint32_t epoch = view_->qps()[index].status.load().epoch;
  if (static_cast<std::int32_t>(epoch - latest_released_epoch_) > 0) latest_released_epoch_ = epoch;
  qps_->unreserve(index);
  const shm::IndexRange free = qps_->free_around(index, os::page_size() / kLeastRecordOfAQp);
  view_->discard_records<shm::QpRecord>(shm::kQpsOffset, free);
  transport_->discard_state_of(free);
}

std::uint32_t Device::next_serial() {
  const std::uint32_t serial = ++last_serial_;
  return serial != 0 ? serial : ++last_serial_;
}

Status Device::count_object(ObjectKind kind) {
  const auto [attribute, limit] = limit_of(kind, limits_);
  if (++object_counts_[static_cast<std::size_t>(kind)] <= limit) return {};
  uncount_object(kind);
  if (limit == 0) return Error{EOPNOTSUPP, "the device has no {}s: its {} is 0", name_of(kind), attribute};
  return Error{ENOMEM, "the process already has {} = {} {}s", attribute, limit, name_of(kind)};
}

void Device::uncount_object(ObjectKind kind) { --object_counts_[static_cast<std::size_t>(kind)]; }

Status Device::relock_memory(std::uint64_t from, std::uint64_t to) {
  for (std::uint64_t locked = locked_memory_.load();;) {
    if (to > from && to - from > limits_.locked_memory - locked) {
      return Error{ENOMEM,
                   "it would lock {} bytes beside {} already locked, but the limit on locked memory is {}; on an "
                   "adapter, raise `ulimit -l`",
                   to, locked - from, limits_.locked_memory};
    }
    if (locked_memory_.compare_exchange_weak(locked, locked - from + to)) return {};
  }
}

Fault Device::doom() const {
  return Fault{doom_, "--fault asked for this, as it is request {} of the process",
               session_->settings().failed_request->number};
}

void Device::add_port_listener(AsyncEvents& events, std::uint32_t adapter) {
  const auto lock = lock_registries();
  port_listeners_.emplace(&events, adapter);
}

void Device::remove_port_listener(AsyncEvents& events) {
  const auto lock = lock_registries();
  port_listeners_.erase(&events);
}

void Device::attend(Patience patience) {
  std::atomic<std::uint32_t>& attention = tables_->attention;
  if ((attention.load() & shm::kAttendTransport) != 0) {
    attention.fetch_and(~std::uint32_t{shm::kAttendTransport});
    transport_->serve();
  }
  if ((attention.load() & ~std::uint32_t{shm::kAttendTransport}) == 0 && !backlog_.has_work()) return;
  const auto lock = patience == Patience::none ? std::unique_lock{registries_mutex_, std::try_to_lock}
                                               : std::unique_lock{registries_mutex_};
  if (lock) attend_to_queues(kMostParkedRetriesOfACall);
}

void Device::attend_to_queues(std::size_t most_parked) {
  const std::uint32_t asked = tables_->attention.fetch_and(shm::kAttendTransport);
  const auto attend_in = [](auto& registry) {
    return [&registry](std::uint32_t index) {
      if (auto* queue = registry.find(index)) queue->attend();
    };
  };
  if ((asked & shm::kAttendCqs) != 0) tables_->cqs_to_attend.take_each(attend_in(*cqs_));
  if ((asked & shm::kAttendSrqs) != 0) tables_->srqs_to_attend.take_each(attend_in(*srqs_));
  if ((asked & shm::kAttendQps) != 0) tables_->qps_to_attend.take_each(attend_in(*qps_));
  backlog_.retry(most_parked);
}

// If the waiter's process cannot be reached, its own timer retries the request.
void Device::wake_qp(std::uint32_t number) {
  if (number == 0) return;
  if (const auto view = transport_->view_of(shm::slot_of_number(number)))
    (*view)->wake_qp(shm::index_of_number(number));
}

// A sender lists a CQ during its visit, unless it finds it listed. So a CQ may be taken off the list and drained one
// last time once the visits of that moment have ended. A few stay listed, so that their senders need not write.
void Device::settle_arrivals() {
  const auto lock = lock_registries();
  AtomicSet<shm::kMaxCq>& listed = tables_->cqs_with_arrivals;
  const auto settle = [this](std::uint32_t index) {
    if (CompletionQueue* cq = cqs_->find(index)) cq->settle();
  };
  std::size_t count = 0;
  listed.for_each([&](std::uint32_t index) {
    if (++count <= kFewCqsToSettle) settle(index);
  });
  if (count <= kFewCqsToSettle) return;

  AtomicSet<shm::kMaxCq> taken{};
  listed.take_each([&](std::uint32_t index) { taken.insert(index); });
  const bool may_miss_an_arrival = is_visited(*tables_, VisitFilter::all());
  taken.for_each([&](std::uint32_t index) {
    if (may_miss_an_arrival) listed.insert(index);
    settle(index);
  });
}

void Device::on_notified() {
  tables_->service_is_awake.store(true);
  notifier_.clear();
  const auto woken = os::Clock::now();
  // The loop's other handlers, and whoever waits to pause it, get their turn however busy a peer keeps this one.
  for (auto until = woken, latest = woken + std::chrono::milliseconds{2};;) {
    const std::uint32_t asked = tables_->attention.load();
    if (asked != 0) on_service_thread([this] { attend(Patience::wait_for_lock); });
    const auto now = os::Clock::now();
    if ((asked & shm::kAttendTransport) != 0) until = std::min(now + kServiceLinger, latest);
    if (now >= until) break;
    if (asked == 0) os::yield_cpu();
  }
  tables_->service_is_awake.store(false);
  if (tables_->attention.load() != 0) view_->wake_service_thread();
}

void Device::on_tick() {
  const auto lock = lock_registries();
  on_service_thread([this] { attend_to_queues(); });
  backlog_.schedule_next_tick();
}

void Device::look_for_oversight_soon(std::uint32_t cq) {
  if (!overlooked_cqs_.contains(cq)) overlooked_cqs_.insert(cq);
  if (is_oversight_timer_set_.load() || is_oversight_timer_set_.exchange(true)) return;
  oversight_timer_->set(os::Clock::now() + kBetweenLooksForOversights);
}

void Device::look_for_oversights() {
  is_oversight_timer_set_.store(false);
  const auto lock = lock_registries();
  overlooked_cqs_.take_each([this](std::uint32_t index) {
    CompletionQueue* cq = cqs_->find(index);
    if (cq != nullptr && cq->look_for_oversight()) look_for_oversight_soon(index);
  });
}

void Device::on_process_death(shm::ProcessId process) {
  on_service_thread([&] {
    const auto lock = lock_registries();
    xrc_targets_.on_process_death(*this, process.slot());
  });
  on_service_thread([&] { departures_.add(process); });
}

void Device::clean_up_after(shm::ProcessId process) {
  on_service_thread([&] {
    const auto lock = lock_registries();
    // The record is that of the slot's next holder if it has come to visit before the news did.
    if (tables_->visitors[process.slot()].process.load() != 0) {
      cqs_->for_each([&](CompletionQueue& cq) { cq.on_process_death(process); });
      srqs_->for_each([&](SharedReceiveQueue& srq) { srq.flush_claims_of(process); });
      dismiss_visitor(*tables_, process);
      // It may have died between marking something and saying so.
      qps_->for_each([](QueuePair& qp) {
        if (qp.state() == IBV_QPS_ERR) qp.attend();
      });
      srqs_->for_each([](SharedReceiveQueue& srq) { srq.attend(); });
      tables_->attention.fetch_or(shm::kAttendQps | shm::kAttendCqs | shm::kAttendSrqs);
      attend_to_queues();
    }
    backlog_.unpark_all();  // Some may be waiting for it.
    transport_->on_process_death(process);
  });
}

void Device::on_addresses_changed() {
  port_mtu_.store(session_->addresses().port_mtu());
  on_service_thread([this] {
    const auto lock = lock_registries();
    qps_->for_each([](QueuePair& qp) { qp.on_addresses_changed(); });
    backlog_.unpark_all();
    for (const auto& [events, adapter] : port_listeners_) {
      events->raise({.element = {.port_num = config::kPortNumber}, .event_type = IBV_EVENT_GID_CHANGE});
    }
  });
}

void Device::on_outages_changed() {
  on_service_thread([this] {
    const auto lock = lock_registries();
    const shm::Outages now = outages(), before = std::exchange(announced_outages_, now);
    qps_->for_each([now](QueuePair& qp) { qp.on_outages(now); });
    backlog_.unpark_all();
    for (const auto& [events, adapter] : port_listeners_) {
      if (now.is_removed(adapter) && !before.is_removed(adapter)) {
        events->raise({.event_type = IBV_EVENT_DEVICE_FATAL});
      } else if (now.is_down(adapter) != before.is_down(adapter)) {
        events->raise({.element = {.port_num = config::kPortNumber},
                       .event_type = now.is_down(adapter) ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE});
      }
    }
  });
}

void Device::before_exit() {
  if (watcher_) watcher_->before_exit();

  transport_->before_exit();
  const config::Instruments& instruments = session_->settings().instruments;
  if (instruments.counters.empty()) return;
  shm::CounterValues values = transport_->counters();
  const auto add = [&values](const char* name, std::uint64_t value) { values[name] += value; };
  const auto lock = lock_registries();
  tables_->of_destroyed_qps.for_each(add);
  qps_->for_each([&](const QueuePair& qp) { qp.record().counters.for_each(add); });
  shm::write_counters(instruments.counters, values);
}

Status Device::check_usable() const {
  if (!is_inherited_) return {};
  return Error{EIO, "the object was made before fork and belongs to the parent; open the device again in the child"};
}

// This object itself stays, since another thread may be just telling the page watch of a call.
void Device::leave_fabric() {
  PageWatch::stop();
  backlog_.after_fork_in_child();
  departures_.after_fork_in_child();
  oversight_timer_.reset();
  transport_.reset();
  qps_.reset();
  srqs_.reset();
  cqs_.reset();
  keys_.reset();
  heap_.reset();
  view_.reset();
  memory_map_.close();
  notifier_client_.close();
  notifier_.close();
  session_.reset();
}

void Device::before_fork() {
  transport_->prepare_memory_for_fork();
  transport_->before_fork();
}

void Device::after_fork_in_parent() { transport_->after_fork_in_parent(); }

void Device::after_fork_in_child() {
  PageWatch::stop();
  transport_->after_fork_in_child();
  is_inherited_ = true;
  backlog_.after_fork_in_child();
  departures_.after_fork_in_child();
  oversight_timer_->after_fork_in_child();
  session_->after_fork_in_child();
  view_->after_fork_in_child();
  notifier_.close();
  notifier_client_.close();
  memory_map_.close();
}

}  // namespace verbena::device
