// What has become of the pages of one region since it was registered. An adapter would have pinned them. Here, shared
// pages are kept at a second address when the program unmaps them, and private ones are lost.
#pragma once

#include <map>
#include <memory_resource>
#include <span>
#include <vector>

#include "device/address_space.hpp"
#include "os/memory_map.hpp"

namespace verbena::memory {

// It allocates only from the heap that it is given, and makes only raw system calls. PageWatch's lock guards it.
class WatchedRegion : public device::PageWatch::Region {
 public:
  struct Registration {
    os::AddressRange pages;
    int protection;  // What the region's rights need.
    std::span<const os::MappedArea> areas;
    int own_file;  // Where moved pages lie.
    os::FileId own_file_id;
  };

  WatchedRegion(const Registration& registration, std::uint64_t serial, std::pmr::memory_resource* heap);
  ~WatchedRegion();
  WatchedRegion(const WatchedRegion&) = delete;
  WatchedRegion& operator=(const WatchedRegion&) = delete;

  os::AddressRange pages() const { return pages_; }
  std::uint64_t serial() const { return serial_; }
  const shm::KeyRecord* record() const { return record_; }
  void publish_in(shm::KeyRecord& record);  // Keeps the record's `page_changes` up to date from now on.

  void before_unmapping(os::AddressRange range);
  void after_unmapping(os::AddressRange range, os::Unmapping cause);
  void before_protecting(os::AddressRange range, int protection);

  bool is_unmapped(os::AddressRange range) const;  // Any part of it, whether its pages are lost or kept.
  bool has_shared_pages() const { return !shared_.empty(); }
  // Adds the places where the buffer's pages are now.
  std::optional<device::Loss> redirect(const device::Buffer& buffer, device::Buffers& places) const;

 private:
  struct SharedPart {
    os::AddressRange range;
    std::optional<std::uint64_t> own_file_offset;
    os::AddressRange alias;
    bool is_protected = false;
  };
  struct Unmapped {
    std::uint64_t end;
    os::Unmapping cause;
    bool is_kept;
  };
  using UnmappedRanges = std::pmr::map<std::uint64_t, Unmapped>;

  // Calls visit(piece, its SharedPart or null) for the pieces of the range, in order.
  static void for_each_piece(auto& parts, os::AddressRange range, auto visit);
  UnmappedRanges::const_iterator first_unmapped_after(std::uint64_t address) const;
  // Calls `visit` with the parts of the range that still have the region's pages. The others are now other memory.
  void for_each_gap(os::AddressRange range, auto visit) const;
  void make_alias(SharedPart& part) const;
  void note_change(std::uint8_t change);

  os::AddressRange pages_;
  int protection_;
  int own_file_;
  std::uint64_t serial_;
  std::pmr::vector<SharedPart> shared_;    // Sorted by address.
  UnmappedRanges unmapped_;                // By their first address. None overlap.
  std::optional<os::Unmapping> all_lost_;  // Set if there was no memory to record which pages were lost.
  std::uint8_t changes_ = 0;
  shm::KeyRecord* record_ = nullptr;
};

}  // namespace verbena::memory
