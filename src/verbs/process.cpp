#include "verbs/process.hpp"

#include <cstdio>

#include "base/lock_rank.hpp"
#include "check/checker.hpp"
#include "config/identity.hpp"
#include "config/options.hpp"
#include "device/context.hpp"
#include "device/live_objects.hpp"
#include "device/unmatched_features.hpp"
#include "local/local_transport.hpp"
#include "memory/memory.hpp"
#include "os/descriptor_keeper.hpp"
#include "os/fork.hpp"
#include "roce/roce_transport.hpp"

namespace verbena::verbs {
namespace {

Mutex<LockRank::device_opening> opening;
device::Device* current = nullptr;
bool is_programs = false;  // Else only the socket switch has opened it.

// Keeps for ever, and within a leak checker's reach, what must never be destroyed.
void keep(const void* object) {
  struct Kept {
    const void* object;
    Kept* older;
  };
  static Kept* newest = nullptr;
  newest = new (std::nothrow) Kept{object, newest};
}

device::MemorySharing* sharing() { return current != nullptr ? current->sharing() : nullptr; }

// A child's inherited objects point to the parent's device for as long as the child lives.
void forget_device_in_child() {
  if (current != nullptr) {
    current->after_fork_in_child();
    keep(std::exchange(current, nullptr));
  }
  is_programs = false;
  os::close_descriptors_in_child();
  opening.unlock();
}

constexpr std::array kForkHandlers{
    os::ForkHandler{.rank = LockRank::device_opening,
                    .before = [] { opening.lock(); },
                    .in_parent = [] { opening.unlock(); },
                    .in_child = forget_device_in_child},
    os::ForkHandler{.rank = LockRank::memory_sharing,
                    .before =
                        [] {
                          if (sharing() != nullptr) sharing()->before_fork();
                        },
                    .in_parent =
                        [] {
                          if (sharing() != nullptr) sharing()->after_fork();
                        },
                    .in_child =
                        [] {
                          memory::restore_in_child();
                          if (sharing() != nullptr) sharing()->after_fork();
                        }},
    os::ForkHandler{LockRank::live_objects, [] { device::live_objects::mutex().lock(); },
                    [] { device::live_objects::mutex().unlock(); }, [] { device::live_objects::mutex().unlock(); }}};

// As the library loads, so that handlers registered later, which may use any memory, run after the child's here.
[[gnu::constructor]] void watch_forks() {
  for (const os::ForkHandler& handler : kForkHandlers) os::on_fork(handler);
}

// `opening` may be held by a thread that exit() has interrupted.
[[gnu::destructor]] void before_exit() {
  const std::unique_lock lock{opening, std::try_to_lock};
  if (lock && current != nullptr) current->before_exit();
}

// `seed` is that of --check, or 0.
Result<device::Device*> open_device(const config::Settings& settings, std::uint64_t seed) {
  VERBENA_TRY_LET(device, device::Device::create(settings));
  const device::OwnProcess& process = device->process();
  VERBENA_TRY_LET(sharing, memory::set_up(process, device->memory()));
  VERBENA_TRY_LET(local, local::make_transport(process, device->port(), device->memory()));
  device::Device::Backends backends{seed != 0 ? check::make_checker(*device, seed) : nullptr, std::move(sharing),
                                    std::move(local)};
  if (settings.is_networked()) {
    VERBENA_TRY_SET(backends.wire, roce::make_transport({process, device->memory(), device->queues().cqs(),
                                                         device->progress(), *backends.local, backends.watcher.get()}));
  }
  VERBENA_TRY(device->start(std::move(backends)));
  return device.release();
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
  return current != nullptr ? current->port().outages() : shm::Outages{};
}

Result<device::Device*> process_device() {
  const std::scoped_lock lock{opening};
  if (current == nullptr) {
    config::warn_of_unknown_variables();
    VERBENA_TRY_LET(settings, config::Settings::from_environment());
    VERBENA_TRY_LET(seed, config::check_seed());
    if (config::has_unread_adapter()) device::report_unmatched_features(settings);
    if (seed != 0) settings.map = config::MapPolicy::never;
    VERBENA_TRY_SET(current, open_device(settings, seed));
  }
  if (!works_for_switch() && !std::exchange(is_programs, true)) current->local().share_memory_file();
  return current;
}

bool leave_fabric(device::Context& last) {
  const std::scoped_lock lock{opening};
  if (is_programs) return false;
  current->process().session().stop();
  delete &last;
  keep(current->shut_down().release());
  delete std::exchange(current, nullptr);
  return true;
}

}  // namespace verbena::verbs
