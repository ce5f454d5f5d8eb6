// This process as a member of its fabric: its session, and the shared state that it shows to peers. Thread-safe.
#pragma once

#include <memory>

#include "fabric/session.hpp"
#include "shm/process_view.hpp"

namespace verbena::device {

class OwnProcess {
 public:
  static Result<OwnProcess> join(const config::Settings& settings);

  fabric::Session& session() const { return *session_; }
  const config::Settings& settings() const { return session_->settings(); }
  shm::ProcessId id() const { return session_->presence().id; }
  std::uint32_t slot() const { return id().slot(); }
  std::uint32_t number_of(std::uint32_t qp_or_srq_index) const { return slot() << shm::kQpIndexBits | qp_or_srq_index; }

  const std::shared_ptr<shm::ProcessView>& shared_view() const { return view_; }
  shm::ProcessView& view() const { return *view_; }
  shm::Tables& tables() const { return *tables_; }
  // The hazard slots for using this process's own memory: for its own requests, and for a peer's. A thread may need
  // both at once, and also its record as its own peer, so these take the two process slots that no process holds.
  shm::AccessorRecord& requester_accessor() const { return tables_->accessors.front(); }
  shm::AccessorRecord& responder_accessor() const { return tables_->accessors.back(); }

  Result<std::shared_ptr<shm::ProcessView>> open_view(os::Fd process_file) const;  // Of a peer.
  bool is_gone(const shm::AccessorRecord& peer) const { return session_->rendezvous().is_gone(peer); }

  const os::Notifier& service_notifier() const { return service_notifier_; }
  const os::NotifierClient& notifier_client() const { return *notifier_client_; }

 private:
  explicit OwnProcess(os::Notifier service_notifier) : service_notifier_(std::move(service_notifier)) {}

  shm::Tables* tables_ = nullptr;
  std::unique_ptr<fabric::Session> session_;
  std::unique_ptr<os::NotifierClient> notifier_client_;  // Views refer to it.
  os::Notifier service_notifier_;
  std::shared_ptr<shm::ProcessView> view_;
};

}  // namespace verbena::device
