#include "agent/estates.hpp"

#include <algorithm>

#include "wire/cm_codec.hpp"

namespace verbena::agent {
namespace {

// The other farewells answer a request. The peer repeats that, and the agent answers for nobody.
bool needs_repeating(const wire::CmMessage& message) {
  const auto* rej = std::get_if<wire::Rej>(&message);
  return rej != nullptr ? rej->answered.get() != wire::kAnswersReq : std::holds_alternative<wire::Dreq>(message);
}

}  // namespace

bool Estates::contains(shm::ProcessId process) const {
  const auto [first, last] = estates_.equal_range(process.slot());
  return std::any_of(first, last, [process](const auto& entry) { return entry.second.process == process; });
}

void Estates::open(shm::ProcessId process, std::span<const fabric::ManagementDatagram> farewells, os::Instant now) {
  Estate& estate = estates_.emplace(process.slot(), Estate{process, now})->second;
  for (const fabric::ManagementDatagram& farewell : farewells) {
    const auto packet = wire::decode(farewell.mad);
    if (packet && needs_repeating(packet->message)) estate.unanswered[wire::sender_id(packet->message)] = farewell;
  }
  if (!estate.unanswered.empty()) estate.deadline += kFirstInterval;
}

void Estates::on_datagram(std::uint32_t slot, const fabric::ManagementDatagram& datagram) {
  const auto [first, last] = estates_.equal_range(slot);
  if (first == last) return;
  const auto packet = wire::decode(datagram.mad);
  if (!packet || !std::holds_alternative<wire::Drep>(packet->message)) return;
  for (auto entry = first; entry != last; ++entry) {
    auto& unanswered = entry->second.unanswered;
    const auto found = unanswered.find(wire::receiver_id(packet->message));
    if (found != unanswered.end() && found->second.destination == datagram.source) unanswered.erase(found);
  }
}

Estates::Due Estates::take_due(os::Instant now) {
  Due due;
  for (auto next = estates_.begin(); next != estates_.end();) {
    const auto entry = next++;
    Estate& estate = entry->second;
    if (estate.deadline > now) continue;
    for (const auto& [id, farewell] : estate.unanswered) due.repeats.push_back(farewell);
    estate.deadline = now + kFirstInterval * (1 << ++estate.repeats);
    if (!estate.unanswered.empty() && estate.repeats < kRepeats) continue;
    due.settled.push_back(estate.process);
    estates_.erase(entry);
  }
  return due;
}

std::optional<os::Instant> Estates::deadline() const {
  if (estates_.empty()) return std::nullopt;
  return std::ranges::min_element(estates_, {}, [](const auto& entry) { return entry.second.deadline; })
      ->second.deadline;
}

}  // namespace verbena::agent
