#pragma once

#include <map>

#include "device/device.hpp"
#include "local/backing.hpp"

namespace verbena::local {

// Decides which private pages go onto the process file, moves them, and moves them back when their backing is let go.
// Calls must not overlap, and that includes letting go.
class PageMover {
 public:
  explicit PageMover(device::Device& device);

  // Whether a registration by the calling thread may move pages now.
  bool may_move() const;
  bool is_movable(const os::MappedArea& area) const;
  // Null if the pages stay where they are. `budget` is how much this registration may still copy.
  std::shared_ptr<Backing> move(os::AddressRange pages, std::uint64_t& budget, std::uint64_t& offset);
  std::uint64_t budget_of_a_registration() const;

  // What holds the pages at an offset of the process file, if they have been moved there and are still registered.
  std::shared_ptr<Backing> find(std::uint64_t offset) const;
  // All that were moved from within `range`.
  std::vector<std::shared_ptr<Backing>> moved_from(os::AddressRange range) const;

  void before_fork() const;

 private:
  class MovedPages;

  std::vector<os::MappedArea> areas_mapping(os::AddressRange offsets) const;
  void move_back(const MovedPages& moved);
  void note_lifetime(os::Duration lifetime, os::Duration cost);

  device::Device& device_;
  fabric::MapPolicy policy_;
  std::uint64_t next_offset_ = fabric::kMovedPagesOffset;
  std::map<std::uint64_t, std::weak_ptr<MovedPages>> by_offset_;
  unsigned brief_in_a_row_ = 0;
  os::Instant resting_until_;
};

}  // namespace verbena::local
