// The checker's record of memory regions. It leaves out on-demand ones, whose memory may be unmapped at will.
#pragma once

#include <unordered_map>

#include "device/device.hpp"
#include "os/call_stack.hpp"
#include "os/range_index.hpp"

namespace verbena::check {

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

// The memory that one SGE names.
struct Segment {
  os::AddressRange range;
  std::shared_ptr<Region> region;
};

class Regions {
 public:
  explicit Regions(device::Device& device) : device_(device) {}

  void add(std::uint32_t lkey);
  std::shared_ptr<Region> remove(std::uint32_t lkey);  // Null if it had no record.
  // The rkey's own region, or that under its window. Null if that has no record.
  Region* find_by_rkey(std::uint32_t rkey) const;

  // One for each SGE that is not empty. None at all if the device will refuse an SGE, or if its region has no record.
  std::vector<Segment> segments_of(std::span<const ibv_sge> list, std::uint32_t pd, std::uint32_t rights) const;

  void note_use_by_peer(Region& region);
  bool is_used_by_peers(os::AddressRange range) const { return used_by_peers_.overlaps(range); }

  // An lkey for bounce buffers. It is valid as long as the region's own, so that deregistering still makes a posted
  // receive fail. 0 if the device has no key to spare.
  std::uint32_t bounce_key_of(Region& region);
  // Waits for peers, so it is called without the checker's lock. It touches no record here.
  void revoke_bounce_key(std::uint32_t key) const;

 private:
  device::Device& device_;
  std::unordered_map<std::uint32_t, std::shared_ptr<Region>> by_lkey_;
  os::RangeIndex<Region> used_by_peers_;
};

}  // namespace verbena::check
