// Counts how many of a set of ranges cover each address.
#pragma once

#include <map>
#include <vector>

#include "os/address_range.hpp"

namespace verbena::memory {

class Coverage {
 public:
  void add(os::AddressRange range);
  void remove(os::AddressRange range);  // The range must have been added. Allocates nothing.
  // The parts of `range` that nothing covers.
  std::vector<os::AddressRange> gaps(os::AddressRange range) const;

 private:
  struct Boundary {
    std::uint32_t depth;  // From here to the next boundary.
    std::uint32_t ends;   // How many ranges begin or end here.
  };
  using Boundaries = std::map<std::uint64_t, Boundary>;

  std::uint32_t depth_before(Boundaries::const_iterator boundary) const;
  Boundaries::iterator split_at(std::uint64_t address);

  Boundaries boundaries_;
};

}  // namespace verbena::memory
