#pragma once

#include <optional>
#include <set>
#include <string>

#include "os/address_range.hpp"

namespace verbena::memory {

// What mlock, madvise and the like have set on a mapping. A mapping that takes its place has none of it.
class MappingAttributes {
 public:
  MappingAttributes() = default;  // None.

  // Those of the mapping at `address`. It reads /proc/self/smaps, which costs in proportion to all that lies below.
  static std::optional<MappingAttributes> read(std::uint64_t address);

  bool are_defaults() const;  // Of private memory from mmap, with or without MAP_NORESERVE.
  bool reserves_no_swap() const { return flags_.contains("nr"); }
  void apply_to(os::AddressRange range) const;

 private:
  std::set<std::string> flags_;  // As in VmFlags.
  bool has_key_or_policy_ = false;
};

}  // namespace verbena::memory
