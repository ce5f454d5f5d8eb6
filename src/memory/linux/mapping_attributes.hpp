// What mlock, madvise and the like have set on a mapping. A mapping that replaces it loses all of that.
#pragma once

#include <optional>
#include <set>
#include <string>

#include "os/address_range.hpp"

namespace verbena::memory {

class MappingAttributes {
 public:
  MappingAttributes() = default;

  // The attributes of the mapping at `address`. Reading /proc/self/smaps costs in proportion to all that lies below it.
  static std::optional<MappingAttributes> read(std::uint64_t address);

  bool are_defaults() const;  // As mmap gives private memory, with or without MAP_NORESERVE.
  bool reserves_no_swap() const { return flags_.contains("nr"); }
  void apply_to(os::AddressRange range) const;

 private:
  std::set<std::string> flags_;  // As in VmFlags.
  bool has_key_or_policy_ = false;
};

}  // namespace verbena::memory
