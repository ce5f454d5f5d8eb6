#include "agent/admin.hpp"

namespace verbena::agent {

std::optional<Response> Admin::serve(const protocol::Message& request) {
  if (const auto* next = std::get_if<protocol::NextProcess>(&request)) {
    const auto found = members_.by_slot.lower_bound(next->slot);
    if (found == members_.by_slot.end()) return Response::of(ESRCH);
    return Response{protocol::Answer{.value = found->first}, found->second->process_file()};
  }
  if (const auto* next = std::get_if<protocol::NextListener>(&request)) {
    auto [slot, listening] = leases_.listener_at(next->position);
    if (const Member* holder = members_.holder_of(slot)) listening.pid = holder->presence().pid;
    return Response{listening};
  }
  if (const auto* query = std::get_if<protocol::QueryCounters>(&request)) {
    return query->device < link_downs_.size() ? Response{counters_of(query->device)} : Response::of(ENODEV);
  }
  const auto* change = std::get_if<protocol::ChangeOutages>(&request);
  if (change == nullptr) return std::nullopt;
  if (change->begin != shm::Outages{} || change->end != shm::Outages{}) {
    has_changed_outages_ = true;
    set_outages(outages_.with(change->begin).without(change->end));
  }
  protocol::FabricStatus condition{.outages = outages_, .is_networked = gateway_.has_value()};
  if (gateway_) condition.counters = gateway_->counters();
  return Response{condition};
}

protocol::PortCounters Admin::counters_of(std::uint32_t device) {
  protocol::PortCounters counters{meter_.total(), link_downs_[device]};
  if (gateway_) counters.traffic.add(gateway_->counters());
  return counters;
}

// Outages outlive an agent in the process files. A new agent takes them from there, unless it has been told of newer
// ones.
void Admin::share_outages_with(Member& newcomer) {
  const shm::Outages remembered = newcomer.presence().outages.load();
  set_outages(has_changed_outages_ ? outages_ : outages_.with(remembered));
}

void Admin::set_outages(shm::Outages outages) {
  for (std::uint32_t device = 0; device < link_downs_.size(); ++device) {
    if (outages.is_down(device) && !outages_.is_down(device)) ++link_downs_[device];
  }
  outages_ = outages;
  for (const auto& [slot, member] : members_.by_slot) {
    if (member->presence().outages.exchange(outages) != outages) member->notify(protocol::OutagesChanged{});
  }
}

}  // namespace verbena::agent
