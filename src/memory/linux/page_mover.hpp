// For --map always: decides which private pages go onto the process file, moves them, and moves them back when their
// BackingFile is destroyed. Calls must not overlap, and that includes such a destruction.
#pragma once

#include <map>
#include <memory>
#include <set>

#include "device/own_process.hpp"
#include "memory/linux/backing_file.hpp"
#include "memory/linux/page_watch.hpp"

namespace verbena::memory {

class PageMover {
 public:
  PageMover(const device::OwnProcess& process, const os::MemoryMap& map, const PageWatch& watch);

  bool is_enabled() const { return is_enabled_; }
  bool is_movable(const os::MappedArea& area) const;
  // Null if the pages, which lie in `area`, stay where they are.
  std::shared_ptr<BackingFile> move(os::AddressRange pages, const os::MappedArea& area, std::uint64_t& offset);

  // The backing of the pages that have been moved to this offset of the process file, or null.
  std::shared_ptr<BackingFile> find(std::uint64_t offset);
  // The backings of all pages that were moved from within `range`.
  std::vector<std::shared_ptr<BackingFile>> moved_from(os::AddressRange range);

  void before_fork() const;

 private:
  class MovedPages;
  struct Move {
    os::AddressRange origin;
    bool began_its_area;
    bool reserved_no_swap;
    std::optional<std::uint64_t> advice_count;  // The page watch's count at the move. Empty if madvise may be missed.
    std::weak_ptr<MovedPages> backing;
  };

  std::shared_ptr<BackingFile> hold(std::uint64_t offset, Move& move);
  std::vector<os::MappedArea> areas_mapping(os::AddressRange offsets, os::AddressRange addresses) const;
  std::vector<os::MappedArea> areas_of(std::uint64_t offset, const Move& move) const;
  void release(std::uint64_t offset);
  bool move_back(const os::MappedArea& area, const Move& move);

  const shm::ProcessView& view_;
  os::EventLoop& loop_;
  const os::MemoryMap& map_;
  const PageWatch& watch_;
  bool is_enabled_;
  std::uint64_t next_offset_ = shm::kMovedPagesOffset;
  std::map<std::uint64_t, Move> by_offset_;
  std::set<std::uint64_t> unused_;  // Released, but not moved back yet because pages may have been pinned.
};

}  // namespace verbena::memory
