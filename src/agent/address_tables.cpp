#include "agent/address_tables.hpp"

#include <algorithm>

namespace verbena::agent {

AddressTables::AddressTables(os::EventLoop& loop, const config::Settings& settings, const MemberTable& members,
                             std::function<void()> on_change)
    : members_(members) {
  if (settings.is_shared()) return;
  own_.emplace(loop, settings, [this, on_change = std::move(on_change)] {
    tell_all_in(0);
    on_change();
  });
}

const fabric::GidTable& AddressTables::of(std::uint64_t network) const {
  static constexpr fabric::GidTable kEmpty;
  if (own_) return own_->table();
  const auto found = reported_.find(network);
  return found != reported_.end() ? found->second.table : kEmpty;
}

std::optional<std::uint64_t> AddressTables::network_with(const IpAddress& address, const Member* sender) const {
  if (own_) return 0;
  if (sender != nullptr && of(sender->network()).index_of(address)) return sender->network();
  if (address.is_loopback()) return std::nullopt;
  const auto has_it = [&](const auto& entry) { return entry.second.table.index_of(address).has_value(); };
  if (std::ranges::count_if(reported_, has_it) != 1) return std::nullopt;
  return std::ranges::find_if(reported_, has_it)->first;
}

void AddressTables::inherit(const Member& member, const fabric::GidTable& replayed) {
  if (own_) return own_->inherit(replayed);
  Reported& known = reported_[member.network()];
  if (std::exchange(known.has_inherited, true)) return;
  if (std::exchange(known.table, replayed) != replayed) tell_all_in(member.network());
}

void AddressTables::follow(const Member& member, const fabric::GidTable& assigned) {
  if (own_) return;
  fabric::GidTable& table = reported_.try_emplace(member.network(), Reported{assigned}).first->second.table;
  const fabric::GidTable before = table;
  table.follow(assigned.addresses());
  if (table != before) tell_all_in(member.network());
}

void AddressTables::tell(Member& member) const {
  const fabric::GidTable& table = of(member.network());
  for (std::uint32_t index = 0; !own_ && index < config::kGidTableLength; ++index) {
    member.presence().gids[index] = table.entry(index).value_or(fabric::GidEntry{}).address;
  }
  member.notify(table);
}

// A member that is not active yet is told when it becomes so.
void AddressTables::tell_all_in(std::uint64_t network) const {
  for (const auto& [slot, member] : members_.by_slot) {
    if (member->network() == network && member->is_active()) tell(*member);
  }
}

void AddressTables::forget_unused() {
  std::erase_if(reported_, [this](const auto& entry) {
    return std::ranges::none_of(members_.by_slot,
                                [&](const auto& held) { return held.second->network() == entry.first; });
  });
}

}  // namespace verbena::agent
