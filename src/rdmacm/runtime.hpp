#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <memory>
#include <mutex>

#include "base/result.hpp"
#include "cm/manager.hpp"

namespace verbena::rdmacm {

// What all ids of a process share: the open device with its default domains, and the connection manager.
class Runtime {
 public:
  static Result<Runtime*> get();
  // For the socket switch, once it has destroyed all that it made: closes the device, unless the program uses it too.
  static void leave_fabric();

  ibv_context* context() const { return context_; }
  ibv_pd* pd() const { return pd_; }
  ibv_mtu mtu() const { return adapter().mtu(); }
  Result<ibv_xrcd*> xrcd();

  cm::Manager& manager() const { return *manager_; }
  const cm::Adapter& adapter() const { return manager_->adapter(); }

  // Puts off freeing a destroyed channel. Programs destroy one while their event thread is on its way back into
  // rdma_get_cm_event. Call with the manager's lock held.
  void keep_for_a_while(std::shared_ptr<void> channel) { kept_[next_kept_++ % kept_.size()] = std::move(channel); }

 private:
  Runtime() = default;
  Status open();

  ibv_context* context_ = nullptr;
  verbs_context* whole_context_ = nullptr;  // valgrind takes a block for lost unless something points to its start.
  ibv_pd* pd_ = nullptr;
  cm::Manager* manager_ = nullptr;
  std::mutex xrcd_mutex_;
  ibv_xrcd* xrcd_ = nullptr;
  std::array<std::shared_ptr<void>, 16> kept_;
  std::size_t next_kept_ = 0;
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
