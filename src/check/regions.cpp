#include "check/regions.hpp"

namespace verbena::check {

using shm::KeyRecord;

void Regions::add(std::uint32_t lkey) {
  const KeyRecord& record = device_.keys().record(lkey);
  if (record.is_on_demand()) return;
  const os::AddressRange range{record.address, record.address + record.length};
  auto region = std::make_shared<Region>(Region{lkey, range, os::CallStack::capture(), device_});
  by_lkey_[lkey] = region;
}

std::shared_ptr<Region> Regions::remove(std::uint32_t lkey) {
  auto entry = by_lkey_.extract(lkey);
  if (!entry) return nullptr;
  Region& region = *entry.mapped();
  used_by_peers_.remove(region.range, &region);
  return std::move(entry.mapped());
}

Region* Regions::find_by_rkey(std::uint32_t rkey) const {
  const KeyRecord& record = device_.keys().record(rkey);
  if (record.rkey.load() != rkey) return nullptr;
  const auto found = by_lkey_.find(record.kind == KeyRecord::Kind::region ? record.lkey.load() : record.region);
  return found != by_lkey_.end() ? found->second.get() : nullptr;
}

std::vector<Segment> Regions::segments_of(std::span<const ibv_sge> list, std::uint32_t pd, std::uint32_t rights) const {
  std::vector<Segment> segments;
  for (const ibv_sge& sge : list) {
    if (sge.length == 0) continue;
    const auto region = by_lkey_.find(sge.lkey);
    if (region == by_lkey_.end()) return {};
    const KeyRecord* record = device::find_lkey({&device_.process().view().keys(), pd, 0}, sge, rights);
    if (record == nullptr) return {};
    const std::uint64_t address = record->address_of(sge.addr);
    segments.push_back({{address, address + sge.length}, region->second});
  }
  return segments;
}

void Regions::note_use_by_peer(Region& region) {
  region.is_used_by_peers = true;
  used_by_peers_.add(region.range, &region);
}

std::uint32_t Regions::bounce_key_of(Region& region) {
  if (region.bounce_key != 0 || !device_.quotas().count(device::ObjectKind::memory_region)) return region.bounce_key;
  const auto key = device_.keys().reserve();
  if (!key) {
    device_.quotas().uncount(device::ObjectKind::memory_region);
    return 0;
  }
  region.bounce_key = *key;
  KeyRecord& record = device_.keys().record(region.bounce_key);
  record.kind = KeyRecord::Kind::region;
  record.pd = device_.keys().record(region.lkey).pd;
  record.access = IBV_ACCESS_LOCAL_WRITE;
  record.iova = record.address = 0;
  record.length = ~std::uint64_t{0};
  record.placement = {};
  record.page_changes.store(0);
  record.lkey.store(region.bounce_key);
  return region.bounce_key;
}

void Regions::revoke_bounce_key(std::uint32_t key) const {
  device_.keys().revoke_region(key);
  device_.queues().drain_arrivals();
  device_.keys().unreserve(key);
  device_.quotas().uncount(device::ObjectKind::memory_region);
}

}  // namespace verbena::check
