#include "verbs/process.hpp"

#include <pthread.h>

#include <cstdio>
#include <mutex>

#include "check/check.hpp"
#include "config/identity.hpp"
#include "config/options.hpp"
#include "device/context.hpp"
#include "device/imitation.hpp"
#include "device/live_objects.hpp"
#include "local/local_transport.hpp"
#include "os/descriptor_keeper.hpp"
#include "report/c_boundary.hpp"
#include "roce/roce_transport.hpp"

namespace verbena::verbs {
namespace {

std::mutex opening;
device::Device* current = nullptr;
bool is_programs = false;  // Else only the socket switch has opened it.

// A child's inherited objects point to the parent's device for as long as the child lives.
struct Inherited {
  device::Device* device;
  Inherited* older;
};
Inherited* inherited = nullptr;

void retire_device() {
  inherited = new (std::nothrow) Inherited{std::exchange(current, nullptr), inherited};
  is_programs = false;
}

void before_fork() {
  opening.lock();
  if (current != nullptr) current->before_fork();
  device::live_objects::lock();
}

void after_fork_in_parent() {
  device::live_objects::unlock();
  if (current != nullptr) current->after_fork_in_parent();
  opening.unlock();
}

void after_fork_in_child() {
  local::restore_memory_in_child();
  device::live_objects::unlock();
  if (current != nullptr) {
    current->after_fork_in_child();
    retire_device();
  }
  opening.unlock();
}

// As the library loads, so that handlers registered later, which may use any memory, run after the child's here.
[[gnu::constructor]] void watch_forks() { pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child); }

// `opening` may be held by a thread that exit() has interrupted.
[[gnu::destructor]] void before_exit() {
  const std::unique_lock lock{opening, std::try_to_lock};
  if (lock && current != nullptr) current->before_exit();
}

Result<std::unique_ptr<device::Transport>> make_transport(device::Device& device) {
  VERBENA_TRY_LET(memory, local::make_transport(device));
  if (!device.session().settings().is_networked()) return std::move(memory);
  return roce::make_transport(device, std::move(memory));
}

}  // namespace

ibv_device& listed_device(std::uint32_t adapter) {
  // Vendors' libraries recognise their own devices by the pointer that follows, and may read a little further.
  struct Listing {
    ibv_device device;
    std::array<void*, 8> provider;
  };
  static std::array listings = [] {
    std::array<Listing, config::kMaxDevices> made{};
    for (std::uint32_t index = 0; index < made.size(); ++index) {
      ibv_device& device = made[index].device = {.node_type = IBV_NODE_CA, .transport_type = IBV_TRANSPORT_IB};
      config::device_name(index).copy(device.name, sizeof device.name - 1);
      config::uverbs_name(index).copy(device.dev_name, sizeof device.dev_name - 1);
      std::snprintf(device.dev_path, sizeof device.dev_path, "/sys/class/infiniband_verbs/%s",
                    config::uverbs_name(index).c_str());
      std::snprintf(device.ibdev_path, sizeof device.ibdev_path, "/sys/class/infiniband/%s",
                    config::device_name(index).c_str());
    }
    return made;
  }();
  return listings[adapter].device;
}

Result<std::uint32_t> adapter_of(const ibv_device* listed) {
  for (std::uint32_t adapter = 0; adapter < config::kMaxDevices; ++adapter) {
    if (listed == &listed_device(adapter)) return adapter;
  }
  return Error{ENODEV, "the device is not one from ibv_get_device_list"};
}

shm::Outages known_outages() {
  const std::scoped_lock lock{opening};
  return current != nullptr ? current->outages() : shm::Outages{};
}

Result<device::Device*> process_device() {
  const std::scoped_lock lock{opening};
  if (current == nullptr) {
    config::warn_of_unknown_variables();
    VERBENA_TRY_LET(settings, config::Settings::from_environment());
    VERBENA_TRY_LET(seed, config::check_seed());
    if (config::has_unread_adapter()) device::report_imitation(settings);
    if (seed != 0) settings.map = config::MapPolicy::never;
    VERBENA_TRY_LET(opened, device::Device::open(settings, make_transport));
    if (seed != 0) opened->set_watcher(check::make_checker(*opened, seed));
    current = opened;
  }
  is_programs = is_programs || !works_for_switch();
  return current;
}

bool leave_fabric(device::Context& last) {
  const std::scoped_lock lock{opening};
  if (is_programs) return false;
  current->session().stop();
  delete &last;
  current->before_exit();
  current->leave_fabric();
  retire_device();
  return true;
}

}  // namespace verbena::verbs
