#include "agent/recovery.hpp"

namespace verbena::agent {
namespace {

// The agent has to poll, since it has no connection to such a process that would close at its death.
constexpr auto kPollInterval = std::chrono::milliseconds{100};
constexpr std::size_t kMaxKeptNotices = 16384;

}  // namespace

Recovery::Recovery(const MemberTable& members, const fabric::Rendezvous& rendezvous,
                   std::function<void(std::uint32_t)> on_slot_freed)
    : members_(members), rendezvous_(rendezvous), on_slot_freed_(std::move(on_slot_freed)) {
  for (std::uint32_t slot = 0; slot < shm::kSlotCount; ++slot) {
    if (rendezvous_.is_held(slot)) inherited_slots_.insert(slot);
  }
}

Status Recovery::open(os::EventLoop& loop) {
  VERBENA_TRY_LET(timer, os::Timer::create(loop, [this] { poll_slots(); }));
  poll_timer_ = std::move(timer);
  return {};
}

bool Recovery::is_alive(shm::ProcessId process) const {
  const Member* holder = members_.holder_of(process.slot());
  return holder != nullptr ? holder->id() == process : is_awaited(process.slot());
}

void Recovery::poll_slots() {
  for (const std::uint32_t slot : std::set{inherited_slots_}) {
    if (members_.holder_of(slot) != nullptr || rendezvous_.is_held(slot)) continue;
    inherited_slots_.erase(slot);
    kept_notices_.erase(slot);
    on_slot_freed_(slot);
  }
  if (!inherited_slots_.empty()) poll_timer_->set(os::Clock::now() + kPollInterval);
}

void Recovery::keep_notice(std::uint32_t slot, const protocol::Message& notice) {
  auto& kept = kept_notices_[slot];
  if (kept.size() < kMaxKeptNotices) kept.push_back(notice);
}

void Recovery::hand_over_notices(Member& member) {
  if (const auto kept = kept_notices_.extract(member.id().slot())) {
    for (const protocol::Message& notice : kept.mapped()) member.notify(notice);
  }
}

void Recovery::announce_death(shm::ProcessId process) {
  members_.broadcast(protocol::Death{process});
  for (const std::uint32_t slot : inherited_slots_) {
    if (members_.holder_of(slot) == nullptr) keep_notice(slot, protocol::Death{process});
  }
}

}  // namespace verbena::agent
