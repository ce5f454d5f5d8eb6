// The device of one process. It owns the parts that all contexts share, and passes the fabric's events on to them.
// Verbs objects find the parts here. Transports, and the parts themselves, are given only what they need.
#pragma once

#include <memory>

#include "device/address_space.hpp"
#include "device/dying_peers.hpp"
#include "device/key_table.hpp"
#include "device/multicast_groups.hpp"
#include "device/port.hpp"
#include "device/progress_engine.hpp"
#include "device/queue_heap.hpp"
#include "device/quotas.hpp"
#include "device/send_engine.hpp"
#include "device/watcher.hpp"
#include "device/xrc_targets.hpp"

namespace verbena::device {

class Device final : fabric::Session::Observer {
 public:
  // What the layers above plug in. All but `local` may be null.
  struct Backends {
    std::unique_ptr<Watcher> watcher;
    std::unique_ptr<MemorySharing> sharing;
    std::unique_ptr<LocalTransport> local;
    std::unique_ptr<WireTransport> wire;
  };

  // Joins the fabric. Nothing runs, and no object may be made, until start().
  static Result<std::unique_ptr<Device>> create(const config::Settings& settings);
  Status start(Backends backends);
  // Call it before destruction, with the service thread stopped and every context closed. The result must never be
  // destroyed: see PageWatch::start.
  std::unique_ptr<AddressSpace> shut_down();

  const OwnProcess& process() const { return process_; }
  const config::Limits& limits() const { return limits_; }
  Port& port() { return port_; }
  Quotas& quotas() { return quotas_; }
  AddressSpace& memory() { return *memory_; }
  QueueHeap& heap() { return heap_; }
  KeyTable& keys() { return keys_; }
  QueueRegistry& queues() { return queues_; }
  XrcTargets& xrc_targets() { return xrc_targets_; }
  MulticastGroups& multicast_groups() { return *multicast_groups_; }
  ProgressEngine& progress() { return progress_; }
  SendEngine::Shared& send_engines() { return send_engines_; }

  Watcher* watcher() const { return backends_.watcher.get(); }
  MemorySharing* sharing() const { return backends_.sharing.get(); }
  LocalTransport& local() const { return *backends_.local; }
  WireTransport* wire() const { return backends_.wire.get(); }

  // True in a forked child, where this is the parent's device.
  bool is_inherited() const { return is_inherited_; }
  Status check_usable() const;
  void after_fork_in_child();
  void before_exit();

 private:
  Device(OwnProcess process, os::Mapping registry_pointers);

  void on_process_death(shm::ProcessId process) override;
  void clean_up_after(shm::ProcessId process);
  void on_addresses_changed() override;
  void on_outages_changed() override;

  bool is_inherited_ = false;
  OwnProcess process_;
  Port port_{process_.session()};
  config::Limits limits_;
  Quotas quotas_{limits_};
  std::unique_ptr<AddressSpace> memory_ = std::make_unique<AddressSpace>(process_.view().file_id());
  QueueHeap heap_{process_.view()};
  KeyTable keys_;
  QueueRegistry queues_;
  XrcTargets xrc_targets_{process_, queues_};
  ProgressEngine progress_{process_, queues_};
  SendEngine::Shared send_engines_{
      process_, port_, limits_, *memory_, keys_, progress_.backlog(), progress_.quiet_senders()};
  DyingPeers dying_peers_;
  Backends backends_;
  std::optional<MulticastGroups> multicast_groups_;
};

}  // namespace verbena::device
