#include "memory/linux/coverage.hpp"

namespace verbena::memory {

std::uint32_t Coverage::depth_before(Boundaries::const_iterator boundary) const {
  return boundary == boundaries_.begin() ? 0 : std::prev(boundary)->second.depth;
}

Coverage::Boundaries::iterator Coverage::split_at(std::uint64_t address) {
  const auto next = boundaries_.upper_bound(address);
  return boundaries_.try_emplace(next, address, Boundary{depth_before(next), 0});
}

void Coverage::add(os::AddressRange range) {
  const auto first = split_at(range.begin), last = split_at(range.end);
  ++first->second.ends;
  ++last->second.ends;
  for (auto boundary = first; boundary != last; ++boundary) ++boundary->second.depth;
}

void Coverage::remove(os::AddressRange range) {
  const auto first = boundaries_.find(range.begin), last = boundaries_.find(range.end);
  for (auto boundary = first; boundary != last; ++boundary) --boundary->second.depth;
  for (const auto boundary : {first, last}) {
    if (--boundary->second.ends == 0) boundaries_.erase(boundary);
  }
}

std::vector<os::AddressRange> Coverage::gaps(os::AddressRange range) const {
  std::vector<os::AddressRange> found;
  for (auto next = boundaries_.upper_bound(range.begin); range.begin < range.end; ++next) {
    const std::uint64_t end = next == boundaries_.end() ? range.end : std::min(next->first, range.end);
    if (depth_before(next) == 0) found.push_back({range.begin, end});
    if (end == range.end) break;
    range.begin = end;
  }
  return found;
}

}  // namespace verbena::memory
