// What all ids of a process share: the devices and the connection manager.
#pragma once

#include <list>

#include "cm/manager.hpp"
#include "config/identity.hpp"
#include "rdmacm/device.hpp"

namespace verbena::rdmacm {

class Runtime {
 public:
  static Result<Runtime*> get();
  // For the socket switch, once it has destroyed all that it made: closes the device, unless the program uses it too.
  static void leave_fabric();

  // The devices share the fabric's addresses, so an address leads to the first that has not been removed.
  Result<Device*> device_for_addresses();
  bool is_removed(const Device& device) const { return manager_->port().outages().is_removed(device.number()); }
  // For rdma_get_devices and rdma_free_devices. A list ends with null.
  Result<ibv_context**> list_devices();
  static void free_list(ibv_context** list);

  Result<cm::LockedManager> lock();  // The manager's. EACCES if this runtime was inherited through fork.
  cm::Manager& manager() const { return *manager_; }
  const cm::Adapter& adapter() const { return manager_->adapter(); }
  const fabric::AddressTable& addresses() const { return *adapter().addresses; }
  bool is_on_ethernet() const { return adapter().is_on_ethernet(); }
  bool is_networked() const { return manager_->port().is_networked(); }

  // Puts off freeing a destroyed channel. Programs destroy one while their event thread is on its way back into
  // rdma_get_cm_event. Call with the manager's lock held.
  void free_later(std::shared_ptr<void> channel) { kept_[next_kept_++ % kept_.size()] = std::move(channel); }

 private:
  Runtime() = default;
  Status open();

  std::list<Device> devices_;  // The first is open. They do not change once open() has returned.
  cm::Manager* manager_ = nullptr;
  std::array<std::shared_ptr<void>, 16> kept_;
  std::size_t next_kept_ = 0;
};

}  // namespace verbena::rdmacm
