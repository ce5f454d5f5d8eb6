#include "device/dying_peers.hpp"

#include <algorithm>

#include "device/hazard_guard.hpp"
#include "os/process.hpp"

namespace verbena::device {
namespace {

// After this long no thread of a dying process runs its own code any more, so none takes a new guard.
constexpr auto kTimeToDie = std::chrono::milliseconds{100};
constexpr auto kFirstCheck = std::chrono::microseconds{200};

}  // namespace

Status DyingPeers::start(const OwnProcess& self, std::function<void(shm::ProcessId)> on_gone) {
  self_ = &self;
  on_gone_ = std::move(on_gone);
  VERBENA_TRY_LET(timer, os::Timer::create(self.session().loop(), [this] { check_pending(); }));
  timer_ = std::move(timer);
  return {};
}

void DyingPeers::add(shm::ProcessId process) {
  const DyingPeer peer{process, os::Clock::now()};
  if (is_gone(peer, peer.announced)) return on_gone_(process);
  pending_.push_back(peer);
  timer_->set(peer.announced + kFirstCheck);
}

bool DyingPeers::is_gone(const DyingPeer& peer, os::Instant now) const {
  const shm::AccessorRecord& accessor = self_->tables().accessors[peer.process.slot()];
  if (accessor.process.load() != peer.process.value || self_->is_gone(accessor)) return true;
  // That may never become true: a child made without fork()'s handlers keeps the descriptor that it tests.
  if (now - peer.announced < kTimeToDie) return false;
  const std::uint64_t pid_namespace = self_->view().presence().pid_namespace;
  const bool knows_pid = pid_namespace != 0 && pid_namespace == accessor.pid_namespace.load();
  return !holds_any_guard(accessor) || (knows_pid && os::has_exited(accessor.pid.load()));
}

void DyingPeers::check_pending() {
  const os::Instant now = os::Clock::now();
  std::erase_if(pending_, [&](const DyingPeer& peer) {
    if (!is_gone(peer, now)) return false;
    on_gone_(peer.process);
    return true;
  });
  if (!pending_.empty())
    timer_->set(now + std::clamp<os::Duration>(now - pending_.back().announced, kFirstCheck, kTimeToDie));
}

}  // namespace verbena::device
