#include "agent/router.hpp"

namespace verbena::agent {
namespace {

constexpr std::uint32_t slot_of(std::uint32_t communication_id) { return communication_id >> (32 - shm::kSlotBits); }

bool ends_a_request(const wire::CmMessage& message) {
  return std::holds_alternative<wire::Rtu>(message) || std::holds_alternative<wire::Rej>(message) ||
         std::holds_alternative<wire::Dreq>(message) || std::holds_alternative<wire::SidrRep>(message);
}

}  // namespace

Router::Requester Router::requester(const IpAddress& host, std::uint32_t id) const {
  return {destinations_.owns(host) ? IpAddress{} : host, id};
}

void Router::close_request(Requester requester) {
  if (const auto open = open_requests_.extract(requester)) ages_.erase(open.mapped().age);
}

void Router::send(const ManagementDatagram& datagram, os::Instant now) {
  if (!destinations_.is_over_wire(datagram.destination)) return receive(datagram, now);
  destinations_.transmit(datagram);
  const auto packet = wire::decode(datagram.mad);
  if (packet && ends_a_request(packet->message)) {
    close_request(requester(datagram.destination, wire::receiver_id(packet->message)));
  }
}

void Router::receive(const ManagementDatagram& datagram, os::Instant now) {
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
    answer(datagram, wire::response_if_unmatched(*packet));
  }
  if (!ends_a_request(packet->message)) return;
  close_request(requester(datagram.source, sender));
  if (destinations_.owns(datagram.source)) close_request(requester(datagram.destination, receiver));
}

void Router::route_request(const ManagementDatagram& datagram, const wire::CmPacket& packet,
                           const wire::ServiceRequest& request, os::Instant now) {
  const Requester from = requester(datagram.source, wire::sender_id(packet.message));
  if (const auto entry = open_requests_.find(from); entry != open_requests_.end()) {
    const OpenRequest& open = entry->second;
    if (open.transaction_id == packet.transaction_id && open.service_id == request.service_id) {
      destinations_.deliver(open.slot, datagram);
      return;
    }
    close_request(from);
  }
  if (open_requests_.size() == kMaxOpenRequests) close_request(ages_.front());
  open_requests_[from] = {packet.transaction_id, request.service_id, kNobody, ages_.insert(ages_.end(), from)};
  const WaitingRequest waiting{datagram, packet, now + kListenerTimeout};
  if (!try_to_finish(waiting, waiting_.size() == kMaxWaitingRequests)) waiting_.push_back(waiting);
}

// Returns whether the request needs to wait no longer: it has been delivered, refused or withdrawn.
bool Router::try_to_finish(const WaitingRequest& waiting, bool is_due) {
  const auto& [datagram, packet, deadline] = waiting;
  const wire::ServiceRequest request = *wire::service_request(packet.message);
  const auto entry = open_requests_.find(requester(datagram.source, wire::sender_id(packet.message)));
  if (entry == open_requests_.end() || entry->second.slot != kNobody) return true;
  if (entry->second.transaction_id != packet.transaction_id || entry->second.service_id != request.service_id) {
    return true;
  }
  const auto network = destinations_.network_with(datagram.destination, slot_of(entry->first.second));
  if (const auto slot =
          network ? leases_.listener_for(*network, request.service_id, request.private_data) : std::nullopt) {
    entry->second.slot = *slot;
    destinations_.deliver(*slot, datagram);
    return true;
  }
  const bool is_offered = network && leases_.has_bound_listener(*network, request.service_id);
  if (!is_offered && !is_due) return false;
  close_request(entry->first);
  answer(datagram,
         is_offered ? wire::rejection_of(packet, wire::kRejectConsumer) : wire::response_if_unmatched(packet));
  return true;
}

void Router::on_new_listener() {
  std::erase_if(waiting_, [this](const WaitingRequest& waiting) { return try_to_finish(waiting, false); });
}

void Router::on_deadline(os::Instant now) {
  for (; !waiting_.empty() && waiting_.front().deadline <= now; waiting_.pop_front())
    try_to_finish(waiting_.front(), true);
}

std::optional<os::Instant> Router::deadline() const {
  return waiting_.empty() ? std::nullopt : std::optional{waiting_.front().deadline};
}

void Router::route_withdrawal(const ManagementDatagram& datagram, std::uint32_t sender_id) {
  if (const auto open = open_requests_.find(requester(datagram.source, sender_id)); open != open_requests_.end()) {
    destinations_.deliver(open->second.slot, datagram);
    return;
  }
  // The request may have gone through an earlier agent, so all listeners get the REJ. Those who never saw it ignore it.
  for (const std::uint32_t slot : leases_.listening_slots()) destinations_.deliver(slot, datagram);
}

void Router::answer(const ManagementDatagram& request, const std::optional<wire::CmPacket>& packet) {
  if (!packet) return;
  const ManagementDatagram reply{request.destination, request.source, wire::encode(*packet), request.traffic_class};
  if (destinations_.is_over_wire(reply.destination)) return destinations_.transmit(reply);
  destinations_.deliver(slot_of(wire::receiver_id(packet->message)), reply);
}

// Only the requests that went to it. Those that it made are withdrawn by its teardown messages.
void Router::forget(std::uint32_t slot) {
  for (auto next = open_requests_.begin(); next != open_requests_.end();) {
    const auto& [from, open] = *next++;
    if (open.slot == slot) close_request(from);
  }
}

}  // namespace verbena::agent
