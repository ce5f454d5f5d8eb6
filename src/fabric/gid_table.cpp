#include "fabric/gid_table.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>

#include <algorithm>
#include <cstring>
#include <memory>

namespace verbena::fabric {
namespace {

constexpr std::uint32_t kMinimumEntries = 4;
constexpr std::array<GidEntry, 2> kLoopbacks{
    {{IpAddress::ipv4_loopback(), kLoopbackInterface}, {IpAddress::ipv6_loopback(), kLoopbackInterface}}};

std::optional<IpAddress> address_of(const sockaddr* address) {
  if (address == nullptr) return std::nullopt;
  if (address->sa_family == AF_INET6) {
    return IpAddress::from_bytes(reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr.s6_addr);
  }
  if (address->sa_family != AF_INET) return std::nullopt;
  IpAddress ipv4 = IpAddress::ipv4(0, 0, 0, 0);
  std::memcpy(&ipv4.bytes[12], &reinterpret_cast<const sockaddr_in*>(address)->sin_addr, sizeof(in_addr));
  return ipv4;
}

}  // namespace

GidTable GidTable::of(std::span<const GidEntry> addresses) {
  GidTable table;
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
  const auto usable = std::span{slots_}.first(kGidTableLength - 1);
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
  const IpAddress listed = address.is_ipv4() && address.is_loopback() ? IpAddress::ipv4_loopback() : address;
  const auto* found = std::ranges::find(slots_, listed, &GidEntry::address);
  if (found == slots_.end()) return std::nullopt;
  return static_cast<std::uint32_t>(found - slots_.begin());
}

std::optional<std::vector<GidEntry>> host_addresses() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return std::nullopt;
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner{first, freeifaddrs};
  std::vector<GidEntry> addresses;
  for (const GidEntry& loopback : kLoopbacks) {
    addresses.push_back(loopback);
    for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
      const auto address = address_of(each->ifa_addr);
      if (!address || address->is_loopback() || address->is_ipv4() != loopback.address.is_ipv4()) continue;
      addresses.push_back({*address, if_nametoindex(each->ifa_name)});
    }
  }
  return addresses;
}

GidTable initial_gid_table() {
  const auto addresses = host_addresses();
  return addresses ? GidTable::of(*addresses) : GidTable::of(kLoopbacks);
}

}  // namespace verbena::fabric
