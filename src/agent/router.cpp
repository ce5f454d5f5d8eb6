#include "agent/router.hpp"

namespace verbena::agent {
namespace {

using fabric::ManagementDatagram;

constexpr std::uint32_t slot_of(std::uint32_t communication_id) { return communication_id >> (32 - fabric::kSlotBits); }

bool settles_a_request(const wire::CmMessage& message) {
  return std::holds_alternative<wire::Rtu>(message) || std::holds_alternative<wire::Rej>(message) ||
         std::holds_alternative<wire::Dreq>(message) || std::holds_alternative<wire::SidrRep>(message);
}

}  // namespace

void Router::route(const ManagementDatagram& datagram, os::Instant now) {
  const auto packet = wire::decode(datagram.mad);
  if (!packet || !destinations_.owns(datagram.destination)) return;
  if (const auto request = wire::service_request(packet->message)) {
    return route_request(datagram, *packet, *request, now);
  }

  const std::uint32_t receiver = wire::receiver_id(packet->message);
  const std::uint32_t sender = wire::sender_id(packet->message);
  if (receiver == 0 && std::holds_alternative<wire::Rej>(packet->message)) {
    route_withdrawal(datagram, sender);
  } else if (!destinations_.deliver(slot_of(receiver), datagram)) {
    answer(datagram, wire::answer_of_nobody(*packet));
  }
  if (settles_a_request(packet->message)) {
    open_requests_.erase(receiver);
    open_requests_.erase(sender);
  }
}

void Router::route_request(const ManagementDatagram& datagram, const wire::CmPacket& packet,
                           const wire::ServiceRequest& request, os::Instant now) {
  const auto [entry, is_new] = open_requests_.try_emplace(wire::sender_id(packet.message));
  OpenRequest& open = entry->second;
  if (!is_new && open.transaction_id == packet.transaction_id && open.service_id == request.service_id) {
    destinations_.deliver(open.slot, datagram);
    return;
  }
  open = {packet.transaction_id, request.service_id, kNobody};
  const WaitingRequest waiting{datagram, packet, now + kPatienceForAListener};
  if (!settle(waiting, false)) waiting_.push_back(waiting);
}

// Returns whether the request needs to wait no longer: it has been delivered, refused or withdrawn.
bool Router::settle(const WaitingRequest& waiting, bool is_due) {
  const auto& [datagram, packet, deadline] = waiting;
  const wire::ServiceRequest request = *wire::service_request(packet.message);
  const auto entry = open_requests_.find(wire::sender_id(packet.message));
  const OpenRequest unanswered{packet.transaction_id, request.service_id, kNobody};
  if (entry == open_requests_.end() || entry->second != unanswered) return true;
  if (const auto slot = leases_.listener_for(request.service_id, request.private_data)) {
    entry->second.slot = *slot;
    destinations_.deliver(*slot, datagram);
    return true;
  }
  const bool is_offered = leases_.has_bound_listener(request.service_id);
  if (!is_offered && !is_due) return false;
  open_requests_.erase(entry);
  answer(datagram, is_offered ? wire::refusal_by_consumer(packet) : wire::answer_of_nobody(packet));
  return true;
}

void Router::on_new_listener() {
  std::erase_if(waiting_, [this](const WaitingRequest& waiting) { return settle(waiting, false); });
}

void Router::on_deadline(os::Instant now) {
  for (; !waiting_.empty() && waiting_.front().deadline <= now; waiting_.pop_front()) settle(waiting_.front(), true);
}

std::optional<os::Instant> Router::deadline() const {
  return waiting_.empty() ? std::nullopt : std::optional{waiting_.front().deadline};
}

void Router::route_withdrawal(const ManagementDatagram& datagram, std::uint32_t sender_id) {
  if (const auto open = open_requests_.find(sender_id); open != open_requests_.end()) {
    destinations_.deliver(open->second.slot, datagram);
    return;
  }
  // The request may have gone through an earlier agent. Those who never saw it ignore this.
  for (const std::uint32_t slot : leases_.listening_slots()) destinations_.deliver(slot, datagram);
}

void Router::answer(const ManagementDatagram& question, const std::optional<wire::CmPacket>& packet) {
  if (!packet) return;
  destinations_.deliver(slot_of(wire::receiver_id(packet->message)),
                        {.source = question.destination, .destination = question.source, .mad = wire::encode(*packet)});
}

void Router::forget(std::uint32_t slot) {
  std::erase_if(open_requests_,
                [&](const auto& open) { return slot_of(open.first) == slot || open.second.slot == slot; });
}

}  // namespace verbena::agent
