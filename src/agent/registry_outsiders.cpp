// The part of the registry that answers `verbena stat` and `verbena fault`.
#include "agent/registry.hpp"

namespace verbena::agent {

namespace protocol = fabric::protocol;

std::optional<Registry::Response> Registry::serve_admin(const protocol::Message& request) {
  if (const auto* next = std::get_if<protocol::NextProcess>(&request)) {
    reap_dead_members(nullptr);
    const auto found = members_.lower_bound(next->slot);
    if (found == members_.end()) return Response{protocol::Answer{.error = ESRCH}};
    return Response{protocol::Answer{.value = found->first}, found->second->process_file()};
  }
  if (const auto* next = std::get_if<protocol::NextListener>(&request)) {
    auto [slot, listening] = leases_.listener_at(next->position);
    if (const Member* holder = holder_of(slot)) listening.pid = holder->presence().pid;
    return Response{listening};
  }
  const auto* change = std::get_if<protocol::ChangeOutages>(&request);
  if (change == nullptr) return std::nullopt;
  if (change->begin != shm::Outages{} || change->end != shm::Outages{}) {
    has_changed_outages_ = true;
    set_outages(outages_.with(change->begin).without(change->end));
  }
  protocol::Condition condition{.outages = outages_, .is_networked = settings_.is_networked()};
  if (gateway_) condition.counters = gateway_->counters();
  return Response{condition};
}

// What an earlier agent was told is still in the files of its processes.
void Registry::share_outages_with(Member& newcomer) {
  const shm::Outages remembered = newcomer.presence().outages.load();
  set_outages(has_changed_outages_ ? outages_ : outages_.with(remembered));
}

void Registry::set_outages(shm::Outages outages) {
  outages_ = outages;
  for (const auto& [slot, member] : members_) {
    if (member->presence().outages.exchange(outages) != outages) member->notify(protocol::OutagesChanged{});
  }
}

}  // namespace verbena::agent
