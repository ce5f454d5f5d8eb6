// Ranges of virtual addresses, and the calls by which a program can unmap them.
#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>

namespace verbena::os {

struct AddressRange {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;

  std::uint64_t size() const { return end - begin; }
  bool is_empty() const { return begin >= end; }
  bool contains(std::uint64_t address) const { return begin <= address && address < end; }
  bool overlaps(const AddressRange& other) const { return begin < other.end && other.begin < end; }
  AddressRange intersection(const AddressRange& other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
  auto operator<=>(const AddressRange&) const = default;
};

inline constexpr AddressRange kAllAddresses{0, ~std::uint64_t{0}};

enum class Unmapping : std::uint8_t {
  munmap,
  mremap,
  mapped_over,
  shmdt,
  brk,
  free_unmapped,
  free_discarded,
  malloc_trim,
  madvise_discarded,
  madvise_removed,
};

}  // namespace verbena::os
