#include "agent/lease_table.hpp"

#include <algorithm>

#include "wire/rdma_cm_header.hpp"

namespace verbena::agent {
namespace {

using protocol::Bind;
using protocol::Listen;

std::uint64_t service_id_of(const Bind& bind) { return wire::rdma_cm_service_id(bind.port_space, bind.port); }

bool keeps_to_its_family(const Bind& bind) { return bind.address.is_ipv4() || bind.ipv6_only != 0; }

bool takes_address(const Bind& bind, const IpAddress& address) {
  if (!bind.address.is_unspecified()) return bind.address == address;
  return !keeps_to_its_family(bind) || bind.address.is_ipv4() == address.is_ipv4();
}

int clash(const Bind& a, const Bind& b) {
  if (a.network_namespace != b.network_namespace || (a.reuse_address != 0 && b.reuse_address != 0)) return 0;
  if (keeps_to_its_family(a) && keeps_to_its_family(b) && a.address.is_ipv4() != b.address.is_ipv4()) return 0;
  if (a.address.is_unspecified() || b.address.is_unspecified()) return EADDRNOTAVAIL;
  return a.address == b.address ? EADDRINUSE : 0;
}

// Whether some private data would satisfy both comparisons.
bool comparisons_agree(const Listen& a, const Listen& b) {
  const std::uint32_t end = std::min(a.compare_offset + a.compare_length, b.compare_offset + b.compare_length);
  for (std::uint32_t at = std::max(a.compare_offset, b.compare_offset); at < end; ++at) {
    if (a.compare[at - a.compare_offset] != b.compare[at - b.compare_offset]) return false;
  }
  return true;
}

bool comparison_holds(const Listen& listen, std::span<const std::uint8_t> private_data) {
  return listen.compare_length == 0 ||
         (listen.compare_offset + listen.compare_length <= private_data.size() &&
          std::equal(listen.compare.begin(), listen.compare.begin() + listen.compare_length,
                     private_data.begin() + listen.compare_offset));
}

}  // namespace

LeaseTable::Outcome LeaseTable::check_port(const Bind& wanted, const Binding* except) const {
  for (auto [each, end] = bindings_.equal_range(service_id_of(wanted)); each != end; ++each) {
    const int error = &each->second == except ? 0 : clash(wanted, each->second.bound);
    if (error != 0) return {.error = error, .holder_slot = each->second.slot};
  }
  return {.port = wanted.port};
}

// The search goes on from where the last one ended, so that many binds take linear time.
LeaseTable::Outcome LeaseTable::find_free_port(Bind wanted) {
  wanted.reuse_address = 0;
  for (std::uint32_t tried = 0; tried < kEphemeralPorts; ++tried) {
    rover_ = (rover_ + 1) % kEphemeralPorts;
    wanted.port = static_cast<std::uint16_t>(kFirstEphemeralPort + rover_);
    if (check_port(wanted).error == 0) return {.port = wanted.port};
  }
  return {.error = EADDRNOTAVAIL};
}

LeaseTable::Outcome LeaseTable::bind(std::uint32_t slot, Bind request, Claim claim) {
  if (leases_.contains({slot, request.handle})) return {.error = EINVAL};
  Outcome outcome{.port = request.port};
  if (claim == Claim::fresh) outcome = request.port == 0 ? find_free_port(request) : check_port(request);
  if (outcome.error != 0) return outcome;
  request.port = outcome.port;
  leases_[{slot, request.handle}] = bindings_.emplace(service_id_of(request), Binding{slot, request});
  return outcome;
}

LeaseTable::Binding* LeaseTable::binding_of(std::uint32_t slot, std::uint64_t handle) {
  const auto lease = leases_.find({slot, handle});
  const auto* binding = lease == leases_.end() ? nullptr : std::get_if<Bindings::iterator>(&lease->second);
  return binding == nullptr ? nullptr : &(*binding)->second;
}

LeaseTable::Outcome LeaseTable::check_listener(const Listener& wanted, const Binding* binding) const {
  if (wanted.bound) {
    if (const Outcome outcome = check_port(*wanted.bound, binding); outcome.error != 0) return outcome;
  }
  for (auto [each, end] = listeners_.equal_range(wanted.listen.service_id); each != end; ++each) {
    const Listener& other = each->second;
    if (other.listen.network_namespace != wanted.listen.network_namespace) continue;
    const bool addresses_meet = !wanted.bound || !other.bound || clash(*wanted.bound, *other.bound) != 0;
    if (addresses_meet && comparisons_agree(wanted.listen, other.listen)) {
      return {.error = EADDRINUSE, .holder_slot = other.slot};
    }
  }
  return {};
}

LeaseTable::Outcome LeaseTable::listen(std::uint32_t slot, const Listen& request, Claim claim) {
  Binding* binding = request.binding == 0 ? nullptr : binding_of(slot, request.binding);
  if (!request.is_in_range() || leases_.contains({slot, request.handle})) return {.error = EINVAL};
  if (request.binding != 0 && binding == nullptr) return {.error = EINVAL};
  Listener listener{slot, request, std::nullopt};
  if (binding != nullptr) listener.bound.emplace(binding->bound).reuse_address = 0;  // Reuse ends at listen.
  if (claim == Claim::fresh) {
    if (const Outcome outcome = check_listener(listener, binding); outcome.error != 0) return outcome;
  }
  if (binding != nullptr) binding->bound.reuse_address = 0;
  leases_[{slot, request.handle}] = listeners_.emplace(request.service_id, listener);
  ++listener_changes_;
  return {};
}

LeaseTable::Leases::iterator LeaseTable::erase(Leases::iterator lease) {
  if (const auto* binding = std::get_if<Bindings::iterator>(&lease->second)) bindings_.erase(*binding);
  if (const auto* listener = std::get_if<Listeners::iterator>(&lease->second)) {
    listeners_.erase(*listener);
    ++listener_changes_;
  }
  return leases_.erase(lease);
}

void LeaseTable::release(std::uint32_t slot, std::uint64_t handle) {
  if (const auto lease = leases_.find({slot, handle}); lease != leases_.end()) erase(lease);
}

void LeaseTable::release_all(std::uint32_t slot) {
  for (auto lease = leases_.lower_bound({slot, 0}); lease != leases_.end() && lease->first.first == slot;) {
    lease = erase(lease);
  }
}

std::optional<std::uint32_t> LeaseTable::listener_for(std::uint64_t network, std::uint64_t service_id,
                                                      std::span<const std::uint8_t> private_data) const {
  const auto header = wire::decode_rdma_cm_header(private_data);
  for (auto [each, end] = listeners_.equal_range(service_id); each != end; ++each) {
    const auto& [slot, listen, bound] = each->second;
    const bool address_fits = !bound || (header && takes_address(*bound, header->destination));
    if (listen.network_namespace == network && address_fits && comparison_holds(listen, private_data)) return slot;
  }
  return std::nullopt;
}

bool LeaseTable::has_bound_listener(std::uint64_t network, std::uint64_t service_id) const {
  const auto [first, last] = listeners_.equal_range(service_id);
  return std::any_of(first, last, [network](const auto& entry) {
    return entry.second.bound && entry.second.listen.network_namespace == network;
  });
}

std::pair<std::uint32_t, protocol::ListenerInfo> LeaseTable::listener_at(std::uint32_t position) const {
  if (position >= listeners_.size()) return {};
  const auto& [service_id, listener] = *std::next(listeners_.begin(), position);
  return {listener.slot,
          {.service_id = service_id,
           .address = listener.bound ? listener.bound->address : IpAddress{},
           .exists = 1,
           .is_bound = listener.bound.has_value()}};
}

std::vector<fabric::Announcement::Listener> LeaseTable::first_listeners(std::size_t count,
                                                                        std::uint64_t network) const {
  std::vector<fabric::Announcement::Listener> found;
  for (auto each = listeners_.begin(); each != listeners_.end() && count-- > 0; ++each) {
    const auto& [slot, listen, bound] = each->second;
    if (listen.network_namespace == network) found.push_back({listen.service_id, bound ? bound->address : IpAddress{}});
  }
  return found;
}

std::set<std::uint32_t> LeaseTable::listening_slots() const {
  std::set<std::uint32_t> slots;
  for (const auto& [service_id, listener] : listeners_) slots.insert(listener.slot);
  return slots;
}

}  // namespace verbena::agent
