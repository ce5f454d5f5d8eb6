// Finds the items whose address ranges overlap a given one. Ranges are kept in buckets by their order of size, so that
// a search need look back no further than the longest range that a bucket can hold.
#pragma once

#include <bit>
#include <map>
#include <memory_resource>
#include <vector>

#include "os/address_range.hpp"

namespace verbena::os {

template <class Item>
class RangeIndex {
 public:
  RangeIndex() = default;
  explicit RangeIndex(std::pmr::memory_resource* heap) : buckets_(heap) {}

  void add(AddressRange range, Item* item) { buckets_[order_of(range)].emplace(key_of(range, item), item); }
  void remove(AddressRange range, Item* item) {
    if (const auto bucket = buckets_.find(order_of(range)); bucket != buckets_.end())
      bucket->second.erase(key_of(range, item));
  }

  // The first overlapping item that passes `test`, or null. An item is tested once for each range. Allocates nothing.
  Item* find_if(AddressRange range, auto test) const {
    for (const auto& [order, bucket] : buckets_) {
      const std::uint64_t longest = ~std::uint64_t{0} >> (63 - order);
      auto entry = bucket.lower_bound({{range.begin - std::min(range.begin, longest), 0}, 0});
      for (; entry != bucket.end() && entry->first.first.begin < range.end; ++entry) {
        if (entry->first.first.overlaps(range) && test(*entry->second)) return entry->second;
      }
    }
    return nullptr;
  }
  void for_each(AddressRange range, auto visit) const {
    find_if(range, [&](Item& item) { return visit(item), false; });
  }
  bool overlaps(AddressRange range) const {
    return find_if(range, [](const Item& /*item*/) { return true; }) != nullptr;
  }
  std::vector<Item*> find(AddressRange range) const {
    std::vector<Item*> found;
    for_each(range, [&](Item& item) { found.push_back(&item); });
    return found;
  }

 private:
  using Key = std::pair<AddressRange, std::uintptr_t>;

  static Key key_of(AddressRange range, Item* item) { return {range, reinterpret_cast<std::uintptr_t>(item)}; }
  static unsigned order_of(AddressRange range) { return std::bit_width(range.size() | 1) - 1; }

  std::pmr::map<unsigned, std::pmr::map<Key, Item*>> buckets_;
};

}  // namespace verbena::os
