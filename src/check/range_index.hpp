#pragma once

#include <bit>
#include <map>
#include <vector>

#include "os/memory_map.hpp"

namespace verbena::check {

// Finds the items whose ranges overlap a given one. Ranges are filed by their order of size, so that a search need
// look back no further than the longest of each file.
template <class Item>
class RangeIndex {
 public:
  void add(os::AddressRange range, Item* item) { files_[order_of(range)].emplace(key_of(range, item), item); }
  void remove(os::AddressRange range, Item* item) { files_[order_of(range)].erase(key_of(range, item)); }

  bool overlaps(os::AddressRange range) const { return !find(range, 1).empty(); }

  // An item comes once for each of its ranges.
  std::vector<Item*> find(os::AddressRange range, std::size_t most = SIZE_MAX) const {
    std::vector<Item*> found;
    for (const auto& [order, file] : files_) {
      const std::uint64_t longest = ~std::uint64_t{0} >> (63 - order);
      auto entry = file.lower_bound({{range.begin - std::min(range.begin, longest), 0}, 0});
      for (; entry != file.end() && entry->first.first.begin < range.end && found.size() < most; ++entry) {
        if (entry->first.first.overlaps(range)) found.push_back(entry->second);
      }
    }
    return found;
  }

 private:
  using Key = std::pair<os::AddressRange, std::uintptr_t>;

  static Key key_of(os::AddressRange range, Item* item) { return {range, reinterpret_cast<std::uintptr_t>(item)}; }
  static unsigned order_of(os::AddressRange range) { return std::bit_width(range.size() | 1) - 1; }

  std::map<unsigned, std::map<Key, Item*>> files_;
};

}  // namespace verbena::check
