#pragma once

#include <unordered_map>

#include "device/device.hpp"
#include "os/call_stack.hpp"
#include "os/range_index.hpp"

namespace verbena::check {

// A registration whose pages an adapter would pin.
struct Region {
  std::uint32_t lkey;
  os::AddressRange range;
  os::CallStack stack;
  device::Device& device;
  std::uint32_t bounce_key = 0;
  bool is_registered = true;
  bool is_used_by_peers = false;

  // Whether a part of it is no longer the memory that was registered.
  bool is_unmapped(os::AddressRange part) const {
    return is_known_unmapped(part) || !os::is_mapped(part.begin, part.size());
  }
  bool is_known_unmapped(os::AddressRange part) const {
    return device.memory().is_unmapped(device.keys().record(lkey), part);
  }
};

// What one SGE names.
struct Segment {
  os::AddressRange range;
  std::shared_ptr<Region> region;
};

class Regions {
 public:
  explicit Regions(device::Device& device) : device_(device) {}

  void add(std::uint32_t lkey);
  std::shared_ptr<Region> remove(std::uint32_t lkey);  // Null if it was not followed.
  // The rkey's own region, or that under its window. Null if it is not followed.
  Region* find_by_rkey(std::uint32_t rkey) const;

  // The pieces that are not empty. None at all unless the device will accept each and all are followed.
  std::vector<Segment> segments_of(std::span<const ibv_sge> list, std::uint32_t pd, std::uint32_t rights) const;

  void note_use_by_peer(Region& region);
  bool is_used_by_peers(os::AddressRange range) const { return used_by_peers_.overlaps(range); }

  // An lkey for the checker's own memory, valid as long as the region's, so that deregistering has its usual effect on
  // a receive. 0 if the device has no key to spare.
  std::uint32_t bounce_key_of(Region& region);
  // Waits for peers, and uses nothing else of this object.
  void revoke_bounce_key(std::uint32_t key) const;

 private:
  device::Device& device_;
  std::unordered_map<std::uint32_t, std::shared_ptr<Region>> by_lkey_;
  os::RangeIndex<Region> used_by_peers_;
};

}  // namespace verbena::check
