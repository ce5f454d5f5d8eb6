#include "rdmacm/runtime.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <memory>

#include "base/descriptor_keeper.hpp"
#include "cm/per_process.hpp"

namespace verbena::rdmacm {

namespace {

std::atomic<pid_t> used_by_program_in{0};

}  // namespace

void Runtime::leave_fabric() {
  cm::PerProcess<Runtime>::forget_if([](Runtime& runtime) {
    if (used_by_program_in == getpid() || !verbena_leave_fabric(runtime.context_)) return false;
    cm::Manager::forget();
    return true;
  });
}

Result<Runtime*> Runtime::get() {
  if (descriptor_keeper() != nullptr && !works_for_switch()) used_by_program_in = getpid();
  return cm::PerProcess<Runtime>::get([]() -> Result<std::unique_ptr<Runtime>> {
    std::unique_ptr<Runtime> runtime{new Runtime};
    const Status opened = runtime->open();
    if (opened) return runtime;
    if (runtime->context_ != nullptr) ibv_close_device(runtime->context_);
    return opened.error();
  });
}

Status Runtime::open() {
  VERBENA_TRY_LET(list, outcome_of("ibv_get_device_list", ibv_get_device_list(nullptr)));
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> devices{list, ibv_free_device_list};
  if (list[0] == nullptr) return Error{ENODEV, "there is no RDMA device"};
  VERBENA_TRY_LET(context, outcome_of("ibv_open_device", ibv_open_device(list[0])));
  context_ = context;
  whole_context_ = verbs_get_ctx(context);
  VERBENA_TRY_LET(manager, cm::Manager::of(context));
  manager_ = manager;
  VERBENA_TRY_LET(pd, outcome_of("ibv_alloc_pd", ibv_alloc_pd(context)));
  pd_ = pd;
  return {};
}

Result<ibv_xrcd*> Runtime::xrcd() {
  const std::scoped_lock lock{xrcd_mutex_};
  if (xrcd_ == nullptr) {
    ibv_xrcd_init_attr unshared{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT};
    xrcd_ = ibv_open_xrcd(context_, &unshared);
  }
  return outcome_of("ibv_open_xrcd", xrcd_);
}

}  // namespace verbena::rdmacm
