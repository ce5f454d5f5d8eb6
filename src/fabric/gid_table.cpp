#include "fabric/gid_table.hpp"

#include <algorithm>

namespace verbena::fabric {
namespace {

constexpr std::uint32_t kMinimumEntries = 4;

}  // namespace

GidTable GidTable::of(std::span<const GidEntry> addresses, Loopback loopback) {
  GidTable table;
  table.loopback_ = loopback;
  table.follow(addresses);
  for (std::uint32_t index = 1; index < kMinimumEntries; ++index) {
    if (!table.entry(index)) table.slots_[index] = table.slots_[0];
  }
  return table;
}

void GidTable::follow(std::span<const GidEntry> addresses) {
  for (GidEntry& slot : slots_) {
    const auto found = std::ranges::find(addresses, slot.address, &GidEntry::address);
    slot = found == addresses.end() ? GidEntry{} : *found;
  }
  const auto usable = std::span{slots_}.first(config::kGidTableLength - 1);
  for (const GidEntry& added : addresses) {
    const auto free = std::ranges::find(usable, GidEntry{});
    if (free != usable.end() && !index_of(added.address)) *free = added;
  }
}

std::optional<GidEntry> GidTable::entry(std::uint32_t index) const {
  if (index >= slots_.size() || slots_[index].address.is_unspecified()) return std::nullopt;
  return slots_[index];
}

std::optional<std::uint32_t> GidTable::index_of(const IpAddress& address) const {
  if (address.is_unspecified()) return std::nullopt;
  const bool is_alias = loopback_ == Loopback::whole && address.is_ipv4() && address.is_loopback();
  const IpAddress listed = is_alias ? IpAddress::ipv4_loopback() : address;
  const auto* found = std::ranges::find(slots_, listed, &GidEntry::address);
  if (found == slots_.end()) return std::nullopt;
  return static_cast<std::uint32_t>(found - slots_.begin());
}

std::vector<GidEntry> GidTable::addresses() const {
  std::vector<GidEntry> distinct;
  for (const GidEntry& slot : slots_) {
    if (slot != GidEntry{} && std::ranges::count(distinct, slot) == 0) distinct.push_back(slot);
  }
  return distinct;
}

}  // namespace verbena::fabric
