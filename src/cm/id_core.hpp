#pragma once

#include <verbena/ib_cm.hpp>

#include <condition_variable>
#include <memory>

#include "cm/callback_thread.hpp"
#include "cm/manager.hpp"

namespace verbena::ib_cm {

// What stands behind a public id: it carries notices over to the callback thread. The manager's lock guards it.
class IdCore final : cm::Consumer, public std::enable_shared_from_this<IdCore> {
 public:
  static verbena::Result<std::shared_ptr<IdCore>> create(ibv_context* context, Callback on_event);
  IdCore(cm::Manager& manager, cm::CallbackThread& thread) : manager_(manager), thread_(thread) {}

  verbena::Result<cm::LockedManager> lock();  // EBADF once destroyed.
  cm::Handle handle() const { return handle_; }

  verbena::Status set_callback(Callback on_event);
  verbena::Status listen(std::uint64_t service_id, RequestCallback on_request, const Comparison& comparison);
  verbena::Status send_peer_to_peer(const Req& req, const Comparison& comparison);
  void destroy();

 private:
  // Shared, so that a running callback outlives its replacement. They hold the program's objects, whose destructors
  // may call back in, so they are never freed under the lock.
  struct Callbacks {
    std::shared_ptr<const Callback> on_event;
    std::shared_ptr<const RequestCallback> on_request;
  };

  void on_queued_event(cm::LockedManager& locked, const cm::QueuedEvent& queued) override;
  void run_callback(const cm::QueuedEvent& queued, const std::shared_ptr<IdCore>& subject);
  Callbacks begin_callback();

  cm::Manager& manager_;
  cm::CallbackThread& thread_;
  cm::Handle handle_ = cm::Handle::none;
  Callbacks callbacks_;
  cm::Reservation reservation_;
  bool destroyed_ = false;
  std::size_t waiting_requests_ = 0;  // For the callback thread.
  bool in_callback_ = false;
  std::condition_variable callback_ended_;
};

}  // namespace verbena::ib_cm
