#include "agent/teardown_retries.hpp"

#include <algorithm>

#include "wire/cm_codec.hpp"

namespace verbena::agent {
namespace {

// Any other teardown message answers a request. If it is lost, the peer repeats the request and the router answers.
bool needs_repeating(const wire::CmMessage& message) {
  const auto* rej = std::get_if<wire::Rej>(&message);
  return rej != nullptr ? rej->answered.get() != wire::kAnswersReq : std::holds_alternative<wire::Dreq>(message);
}

}  // namespace

bool TeardownRetries::contains(shm::ProcessId process) const {
  const auto [first, last] = retries_.equal_range(process.slot());
  return std::any_of(first, last, [process](const auto& entry) { return entry.second.process == process; });
}

std::optional<std::size_t> TeardownRetries::deaths_since(std::uint32_t slot) const {
  const auto [first, last] = retries_.equal_range(slot);
  if (first == last) return std::nullopt;
  const os::Instant died = std::prev(last)->second.died;
  return std::ranges::count_if(retries_, [died](const auto& entry) { return entry.second.died >= died; });
}

void TeardownRetries::open(shm::ProcessId process, os::Instant died,
                           std::span<const ManagementDatagram> teardown_messages, os::Instant now) {
  Entry& dead = retries_.emplace(process.slot(), Entry{process, died, now})->second;
  for (const ManagementDatagram& teardown : teardown_messages) {
    const auto packet = wire::decode(teardown.mad);
    if (packet && needs_repeating(packet->message)) dead.unanswered[wire::sender_id(packet->message)] = teardown;
  }
  if (!dead.unanswered.empty()) dead.deadline += kFirstInterval;
}

void TeardownRetries::on_datagram(std::uint32_t slot, const ManagementDatagram& datagram) {
  const auto [first, last] = retries_.equal_range(slot);
  if (first == last) return;
  const auto packet = wire::decode(datagram.mad);
  if (!packet || !std::holds_alternative<wire::Drep>(packet->message)) return;
  for (auto entry = first; entry != last; ++entry) {
    auto& unanswered = entry->second.unanswered;
    const auto found = unanswered.find(wire::receiver_id(packet->message));
    if (found != unanswered.end() && found->second.destination == datagram.source) unanswered.erase(found);
  }
}

TeardownRetries::Due TeardownRetries::take_due(os::Instant now) {
  Due due;
  for (auto next = retries_.begin(); next != retries_.end();) {
    const auto entry = next++;
    Entry& dead = entry->second;
    if (dead.deadline > now) continue;
    for (const auto& [id, teardown] : dead.unanswered) due.repeats.push_back(teardown);
    dead.deadline = now + kFirstInterval * (1 << ++dead.repeats);
    if (!dead.unanswered.empty() && dead.repeats < kRepeats) continue;
    due.finished.push_back(dead.process);
    retries_.erase(entry);
  }
  return due;
}

std::optional<os::Instant> TeardownRetries::deadline() const {
  if (retries_.empty()) return std::nullopt;
  return std::ranges::min_element(retries_, {}, [](const auto& entry) { return entry.second.deadline; })
      ->second.deadline;
}

}  // namespace verbena::agent
