// The part of the registry that deals with processes of an earlier agent: those that died unseen, and those that are
// stopped and have yet to report.
#include "agent/registry.hpp"

namespace verbena::agent {
namespace {

// The agent has no socket to such a process, whose end would tell of its death.
constexpr auto kPollInterval = std::chrono::milliseconds{100};
constexpr std::size_t kMaxKeptNotices = 16384;

}  // namespace

void Registry::resume_service() {
  open_gateway();
  if (std::exchange(has_unread_outboxes_, false)) {
    for (std::uint32_t slot = 0; slot < shm::kSlotCount; ++slot) flush_outboxes(slot);
  }
  poll_slots();
}

void Registry::poll_slots() {
  for (const std::uint32_t slot : std::set{inherited_slots_}) {
    if (holder_of(slot) != nullptr || slots_.is_held(slot)) continue;
    inherited_slots_.erase(slot);
    kept_notices_.erase(slot);
    flush_outboxes(slot);
    unassign_dead();
  }
  if (!inherited_slots_.empty()) poll_timer_->set(os::Clock::now() + kPollInterval);
}

void Registry::flush_outboxes(std::uint32_t slot, shm::ProcessId announced) {
  const auto is_newly_dead = [this](shm::ProcessId owner) { return !lives(owner) && !retries_.contains(owner); };
  for (const auto& [owner, queue, teardown_messages] : outboxes_.take_remains(slot, is_newly_dead)) {
    retries_.open(owner, teardown_messages, os::Clock::now());
    for (const fabric::ManagementDatagram& datagram : queue) route({datagram});
    for (const fabric::ManagementDatagram& datagram : teardown_messages) route({datagram});
    if (owner != announced) announce_death(owner);
    repeat_teardown_messages();
  }
}

void Registry::repeat_teardown_messages() {
  const auto [repeats, finished] = retries_.take_due(os::Clock::now());
  for (const fabric::ManagementDatagram& datagram : repeats) route({datagram});
  for (const shm::ProcessId process : finished) outboxes_.erase(process);
  if (const auto deadline = retries_.deadline()) retry_timer_->set(*deadline);
}

void Registry::announce_death(shm::ProcessId process) {
  const fabric::protocol::Death death{process};
  broadcast(death);
  for (const std::uint32_t slot : inherited_slots_) {
    if (holder_of(slot) == nullptr) keep_notice(slot, death);
  }
}

void Registry::keep_notice(std::uint32_t slot, const fabric::protocol::Message& notice) {
  auto& kept = kept_notices_[slot];
  if (kept.size() < kMaxKeptNotices) kept.push_back(notice);
}

Registry::Response Registry::grant_outbox(const Member& member) {
  flush_outboxes(member.id().slot());
  const auto file = outboxes_.grant(member.id());
  return file ? Response{.file = *file} : Response{fabric::protocol::Answer{.error = file.error().code()}};
}

}  // namespace verbena::agent
