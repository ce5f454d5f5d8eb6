// The part of the registry that deals with processes of an earlier agent: those that died unseen, and those that are
// stopped and have yet to report.
#include "agent/registry.hpp"

namespace verbena::agent {
namespace {

// The agent has no socket to such a process, whose end would tell of its death.
constexpr auto kBetweenRollCalls = std::chrono::milliseconds{100};
constexpr std::size_t kMaxKeptNotices = 16384;

}  // namespace

void Registry::resume_service() {
  open_gateway();
  if (std::exchange(has_unread_outboxes_, false)) {
    for (std::uint32_t slot = 0; slot < shm::kSlotCount; ++slot) settle_estate(slot);
  }
  call_the_roll();
}

void Registry::call_the_roll() {
  for (const std::uint32_t slot : std::set{inherited_slots_}) {
    if (holder_of(slot) != nullptr || slots_.is_held(slot)) continue;
    inherited_slots_.erase(slot);
    kept_notices_.erase(slot);
    settle_estate(slot);
    vacate_seats();
  }
  if (!inherited_slots_.empty()) roll_call_timer_->set(os::Clock::now() + kBetweenRollCalls);
}

void Registry::settle_estate(std::uint32_t slot, shm::ProcessId announced) {
  const auto is_newly_dead = [this](shm::ProcessId owner) { return !lives(owner) && !estates_.contains(owner); };
  for (const auto& [owner, queue, farewells] : outboxes_.take_remains(slot, is_newly_dead)) {
    estates_.open(owner, farewells, os::Clock::now());
    for (const fabric::ManagementDatagram& datagram : queue) carry({datagram});
    for (const fabric::ManagementDatagram& datagram : farewells) carry({datagram});
    if (owner != announced) announce_death(owner);
    tend_estates();
  }
}

void Registry::tend_estates() {
  const auto [repeats, settled] = estates_.take_due(os::Clock::now());
  for (const fabric::ManagementDatagram& datagram : repeats) carry({datagram});
  for (const shm::ProcessId process : settled) outboxes_.erase(process);
  if (const auto deadline = estates_.deadline()) estates_timer_->set(*deadline);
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
  settle_estate(member.id().slot());
  const auto file = outboxes_.grant(member.id());
  return file ? Response{.file = *file} : Response{fabric::protocol::Answer{.error = file.error().code()}};
}

}  // namespace verbena::agent
