#include "device/device.hpp"

#include "device/attributes.hpp"
#include "device/hazard_guard.hpp"
#include "device/queue_pair.hpp"

namespace verbena::device {

Result<std::unique_ptr<Device>> Device::create(const config::Settings& settings) {
  os::BiasedLock::enable_bias();
  VERBENA_TRY_LET(process, OwnProcess::join(settings));
  VERBENA_TRY_LET(pointers, QueueRegistry::allocate());
  return std::unique_ptr<Device>{new Device{std::move(process), std::move(pointers)}};
}

// On a network, keys are all that stands between a stranger and this process's memory, so there they are hard to guess.
Device::Device(OwnProcess process, os::Mapping registry_pointers)
    : process_(std::move(process)),
      limits_(limits_in_force(process_.settings().limits)),
      keys_(process_, process_.settings().is_networked() ? IndexPool::Order::random : IndexPool::Order::from_zero),
      queues_(process_, std::move(registry_pointers)) {}

Status Device::start(Backends backends) {
  backends_ = std::move(backends);
  fabric::Session& session = process_.session();
  multicast_groups_.emplace(session, limits_, wire());
  VERBENA_TRY(progress_.start(local()));
  VERBENA_TRY(dying_peers_.start(process_, [this](shm::ProcessId process) { clean_up_after(process); }));
  VERBENA_TRY(session.start(*this));
  if (PageWatch* watch = memory_->watch()) watch->start();
  return {};
}

std::unique_ptr<AddressSpace> Device::shut_down() {
  before_exit();
  if (PageWatch* watch = memory_->watch()) watch->stop();
  memory_->map().close();
  return std::move(memory_);
}

void Device::on_process_death(shm::ProcessId process) {
  on_service_thread([&] {
    const std::scoped_lock lock{queues_.mutex()};
    xrc_targets_.on_process_death(process.slot());
  });
  on_service_thread([&] { dying_peers_.add(process); });
}

void Device::clean_up_after(shm::ProcessId process) {
  on_service_thread([&] {
    const std::scoped_lock lock{queues_.mutex()};
    shm::Tables& tables = process_.tables();
    // The record may already belong to the slot's next holder, if that registered before this death was announced.
    if (tables.accessors[process.slot()].process.load() != 0) {
      queues_.cqs().for_each([&](CompletionQueue& cq) { cq.on_process_death(process); });
      queues_.srqs().for_each([&](SharedReceiveQueue& srq) { srq.flush_claims_of(process); });
      unregister_accessor(tables, process);
      // The process may have died between changing a record and posting the service request for it.
      queues_.qps().for_each([](QueuePair& qp) {
        if (qp.state() == IBV_QPS_ERR) qp.serve_requests();
      });
      queues_.srqs().for_each([](SharedReceiveQueue& srq) { srq.serve_requests(); });
      tables.service_requests.fetch_or(shm::kServeQps | shm::kServeCqs | shm::kServeSrqs);
      progress_.serve_queues();
    }
    progress_.backlog().unpark_all();  // Some QPs may be waiting for the dead process.
    local().on_process_death(process);
  });
}

void Device::on_addresses_changed() {
  port_.update_mtu();
  on_service_thread([this] {
    const std::scoped_lock lock{queues_.mutex()};
    queues_.qps().for_each([](QueuePair& qp) { qp.on_addresses_changed(); });
    progress_.backlog().unpark_all();
    port_.announce_gid_change();
  });
}

void Device::on_outages_changed() {
  on_service_thread([this] {
    const std::scoped_lock lock{queues_.mutex()};
    const shm::Outages now = port_.outages();
    queues_.qps().for_each([now](QueuePair& qp) { qp.on_outages(now); });
    progress_.backlog().unpark_all();
    port_.announce_outages(now);
  });
}

Status Device::check_usable() const {
  if (!is_inherited_) return {};
  return Error{EIO, "the object was made before fork and belongs to the parent; open the device again in the child"};
}

void Device::after_fork_in_child() {
  if (PageWatch* watch = memory_->watch()) watch->stop();
  is_inherited_ = true;
}

void Device::before_exit() {
  process_.session().before_exit();
  if (watcher() != nullptr) watcher()->before_exit();
  if (wire() != nullptr) wire()->before_exit();

  const std::string& file = process_.settings().wire_options.counters;
  if (file.empty()) return;
  shm::CounterValues values = wire() != nullptr ? wire()->counters() : shm::CounterValues{};
  const auto add = [&values](const char* name, std::uint64_t value) { values[name] += value; };
  const std::scoped_lock lock{queues_.mutex()};
  process_.tables().of_destroyed_qps.for_each(add);
  queues_.qps().for_each([&](const QueuePair& qp) { qp.record().counters.for_each(add); });
  shm::write_counters(file, values);
}

}  // namespace verbena::device
