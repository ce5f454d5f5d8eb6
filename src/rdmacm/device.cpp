#include "rdmacm/device.hpp"

#include "fabric/management_port.hpp"

namespace verbena::rdmacm {

Result<ibv_context*> Device::open() {
  const std::scoped_lock lock{mutex_};
  if (context_ != nullptr) return context_;
  VERBENA_TRY_LET(opened, outcome_of("ibv_open_device", ibv_open_device(listed_)));
  whole_context_ = verbs_get_ctx(opened);
  return context_ = opened;
}

void Device::close() {
  const std::scoped_lock lock{mutex_};
  if (context_ != nullptr) ibv_close_device(std::exchange(context_, nullptr));
  pd_ = nullptr;
  xrcd_ = nullptr;
}

ibv_context* Device::context() {
  const std::scoped_lock lock{mutex_};
  return context_;
}

Result<Device::IdReference> Device::hold_for_id() {
  VERBENA_TRY(open());
  const std::scoped_lock lock{mutex_};
  if (pd_ == nullptr) pd_ = ibv_alloc_pd(context_);
  VERBENA_TRY(outcome_of("ibv_alloc_pd", pd_));
  ++holders_;
  return IdReference{this};
}

// A PD in which the program still has objects is not freed, and the next id gets a new one.
void Device::release_for_id() {
  const std::scoped_lock lock{mutex_};
  if (--holders_ != 0) return;
  if (ibv_pd* last = std::exchange(pd_, nullptr); verbena_is_pd_unused(last)) ibv_dealloc_pd(last);
  if (xrcd_ != nullptr) ibv_close_xrcd(std::exchange(xrcd_, nullptr));
}

Result<ibv_context*> Device::hold_for_list() {
  VERBENA_TRY_LET(opened, open());
  const std::scoped_lock lock{mutex_};
  ++holders_;
  return opened;
}

void Device::release_for_list() {
  const std::scoped_lock lock{mutex_};
  --holders_;
}

Result<ibv_xrcd*> Device::xrcd() {
  const std::scoped_lock lock{mutex_};
  if (xrcd_ == nullptr) {
    ibv_xrcd_init_attr unshared{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1};  // No file, so no flags.
    xrcd_ = ibv_open_xrcd(context_, &unshared);
  }
  return outcome_of("ibv_open_xrcd", xrcd_);
}

}  // namespace verbena::rdmacm
