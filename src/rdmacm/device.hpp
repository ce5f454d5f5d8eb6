// A device as the RDMA CM hands it out: one context, opened on first use, and the default PD and XRC domain. Those two
// are freed with the last id on the device, unless a list of rdma_get_devices is still held. Thread-safe. It calls
// verbs, so the manager's lock must not be held.
#pragma once

#include <infiniband/verbs.h>

#include <memory>

#include "base/lock_rank.hpp"
#include "base/result.hpp"

namespace verbena::rdmacm {

class Device {
 public:
  struct ReleaseForId {
    void operator()(Device* device) const { device->release_for_id(); }
  };
  using IdReference = std::unique_ptr<Device, ReleaseForId>;

  Device(ibv_device* listed, std::uint32_t number) : listed_(listed), number_(number) {}

  std::uint32_t number() const { return number_; }  // As in shm::Outages.
  Result<ibv_context*> open();
  void close();
  ibv_context* context();  // Null until it is open.

  Result<IdReference> hold_for_id();
  Result<ibv_context*> hold_for_list();
  void release_for_list();

  // For an id that holds the device.
  ibv_pd* pd() const { return pd_; }
  Result<ibv_xrcd*> xrcd();

 private:
  void release_for_id();

  ibv_device* const listed_;
  const std::uint32_t number_;
  Mutex<LockRank::rdmacm_device> mutex_;
  ibv_context* context_ = nullptr;
  verbs_context* whole_context_ = nullptr;  // valgrind reports a leak unless something points to the start.
  ibv_pd* pd_ = nullptr;
  ibv_xrcd* xrcd_ = nullptr;
  std::size_t holders_ = 0;
};

// For a verb that returns an errno value. The verb has reported its own reason.
inline Status outcome_of(const char* verb, int code) {
  if (code == 0) return {};
  return Error{code, "{} was refused", verb};
}

// For a verb that returns null and sets errno.
template <class T>
Result<T*> outcome_of(const char* verb, T* object) {
  if (object == nullptr) return outcome_of(verb, errno != 0 ? errno : EIO).error();
  return object;
}

}  // namespace verbena::rdmacm
