#include "rdmacm/runtime.hpp"

#include "cm/per_process.hpp"
#include "os/descriptor_keeper.hpp"
#include "os/process.hpp"

namespace verbena::rdmacm {
namespace {

using TheRuntime = cm::PerProcess<Runtime, LockRank::rdmacm_runtime>;

// The process in which the program itself, and not only the socket switch, has called the RDMA CM.
std::atomic<os::Pid> used_by_program_in{0};

Error all_devices_removed() { return Error{ENODEV, "`verbena fault` has removed every device"}.as_answer(); }

}  // namespace

void Runtime::leave_fabric() {
  TheRuntime::forget_if([](Runtime& runtime) {
    if (used_by_program_in == os::process_id()) return false;
    std::for_each(std::next(runtime.devices_.begin()), runtime.devices_.end(), std::mem_fn(&Device::close));
    if (!verbena_leave_fabric(runtime.devices_.front().context())) return false;
    cm::Manager::forget();
    return true;
  });
}

Result<Runtime*> Runtime::get() {
  if (descriptor_keeper() != nullptr && !works_for_switch()) used_by_program_in = os::process_id();
  return TheRuntime::get([]() -> Result<std::unique_ptr<Runtime>> {
    std::unique_ptr<Runtime> runtime{new Runtime};
    const Status opened = runtime->open();
    if (opened) return runtime;
    for (Device& device : runtime->devices_) device.close();
    return opened.error();
  });
}

Status Runtime::open() {
  VERBENA_TRY_LET(list, outcome_of("ibv_get_device_list", ibv_get_device_list(nullptr)));
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> owner{list, ibv_free_device_list};
  ibv_device** listed = list;
  for (std::uint32_t number = 0; number < config::kMaxDevices && *listed != nullptr; ++number) {
    if (config::device_name(number) == (*listed)->name) devices_.emplace_back(*listed++, number);
  }
  // The list may name removed devices: a process learns of removals only once it has tried to open one.
  for (; !devices_.empty(); devices_.pop_front()) {
    const Result<ibv_context*> context = devices_.front().open();
    if (!context && context.error().code() == ENODEV) continue;
    VERBENA_TRY(context);
    VERBENA_TRY_SET(manager_, cm::Manager::of(*context));
    return {};
  }
  return Error{ENODEV, "there is no RDMA device"};
}

Result<Device*> Runtime::device_for_addresses() {
  for (Device& device : devices_) {
    if (!is_removed(device)) return &device;
  }
  return all_devices_removed();
}

Result<ibv_context**> Runtime::list_devices() {
  VERBENA_TRY(device_for_addresses());
  std::unique_ptr<ibv_context*, void (*)(ibv_context**)> list{new ibv_context* [devices_.size() + 1] {}, free_list};
  ibv_context** next = list.get();
  for (Device& device : devices_) {
    if (is_removed(device)) continue;
    VERBENA_TRY_LET(context, device.hold_for_list());
    *next++ = context;
  }
  return list.release();
}

// A list that was inherited through fork names none of this process's contexts.
void Runtime::free_list(ibv_context** list) {
  Runtime* runtime = TheRuntime::existing();
  for (ibv_context** entry = list; runtime != nullptr && *entry != nullptr; ++entry) {
    const auto device = std::ranges::find(runtime->devices_, *entry, &Device::context);
    if (device != runtime->devices_.end()) device->release_for_list();
  }
  delete[] list;
}

Result<cm::LockedManager> Runtime::lock() {
  if (!manager_->is_inherited()) return cm::LockedManager{*manager_};
  return Error{EACCES, "the channel or id was inherited through fork, and works only in the parent"};
}

}  // namespace verbena::rdmacm
