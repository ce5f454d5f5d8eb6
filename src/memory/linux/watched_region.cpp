#include "memory/linux/watched_region.hpp"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/linux/distant_memory.hpp"

namespace verbena::memory {
namespace {

using os::Unmapping;

// These causes leave a shared mapping, and its pages, as they are.
bool only_discards(Unmapping cause) {
  return cause == Unmapping::madvise_discarded || cause == Unmapping::free_discarded || cause == Unmapping::malloc_trim;
}

// mremap with an old size of 0 maps the same shared pages again. It needs no descriptor, so it suits any kind.
os::AddressRange map_again(os::AddressRange shared) {
  const os::AddressRange place = os::map_distant(shared.size(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE);
  if (place.is_empty()) return {};
  if (syscall(SYS_mremap, shared.begin, 0, shared.size(), MREMAP_MAYMOVE | MREMAP_FIXED, place.begin) != -1)
    return place;
  os::unmap_distant(place);
  return {};
}

// The program takes moved pages for private ones, which read as zeros once they are discarded.
void map_zeros(os::AddressRange range) {
  syscall(SYS_mmap, range.begin, range.size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

}  // namespace

WatchedRegion::WatchedRegion(const Registration& registration, std::uint64_t serial, std::pmr::memory_resource* heap)
    : pages_(registration.pages),
      protection_(registration.protection),
      own_file_(registration.own_file),
      serial_(serial),
      shared_(heap),
      unmapped_(heap) {
  for (const os::MappedArea& area : registration.areas) {
    if (!area.shared) continue;
    SharedPart& part = shared_.emplace_back(SharedPart{area.range.intersection(pages_)});
    if (area.file == registration.own_file_id)
      part.own_file_offset = area.offset + (part.range.begin - area.range.begin);
  }
}

WatchedRegion::~WatchedRegion() {
  for (const SharedPart& part : shared_) {
    if (!part.alias.is_empty()) os::unmap_distant(part.alias);
  }
}

void WatchedRegion::publish_in(shm::KeyRecord& record) {
  record_ = &record;
  note_change(0);
}

void WatchedRegion::note_change(std::uint8_t change) {
  changes_ |= change;
  if (record_ != nullptr) record_->page_changes.store(changes_);
}

void WatchedRegion::for_each_piece(auto& parts, os::AddressRange range, auto visit) {
  auto part = std::ranges::upper_bound(parts, range.begin, {}, [](const SharedPart& one) { return one.range.end; });
  while (!range.is_empty()) {
    const bool is_shared = part != parts.end() && part->range.contains(range.begin);
    const std::uint64_t end =
        part == parts.end() ? range.end : std::min(range.end, is_shared ? part->range.end : part->range.begin);
    visit(os::AddressRange{std::exchange(range.begin, end), end}, is_shared ? &*part++ : nullptr);
  }
}

void WatchedRegion::for_each_gap(os::AddressRange range, auto visit) const {
  for (auto next = first_unmapped_after(range.begin); !range.is_empty(); range.begin = next++->second.end) {
    if (next == unmapped_.end()) return visit(range);
    if (range.begin < next->first) visit(os::AddressRange{range.begin, std::min(range.end, next->first)});
  }
}

void WatchedRegion::make_alias(SharedPart& part) const {
  // If an earlier attempt failed, the range may have been unmapped and now hold other memory.
  if (!part.alias.is_empty() || (!part.own_file_offset && is_unmapped(part.range))) return;
  part.alias = part.own_file_offset
                   ? os::map_distant(part.range.size(), protection_, MAP_SHARED, own_file_, *part.own_file_offset)
                   : map_again(part.range);
  if (part.alias.is_empty()) return;
  syscall(SYS_munlock, part.alias.begin, part.alias.size());
  for (const int advice : {MADV_DONTFORK, MADV_DONTDUMP})
    syscall(SYS_madvise, part.alias.begin, part.alias.size(), advice);
}

void WatchedRegion::before_unmapping(os::AddressRange range) {
  for_each_piece(shared_, range.intersection(pages_), [this](os::AddressRange /*piece*/, SharedPart* part) {
    if (part != nullptr) make_alias(*part);
  });
}

void WatchedRegion::after_unmapping(os::AddressRange range, Unmapping cause) {
  for_each_piece(shared_, range.intersection(pages_), [&](os::AddressRange piece, SharedPart* part) {
    const bool is_moved = part != nullptr && part->own_file_offset;
    const bool needs_zeros = is_moved && cause == Unmapping::madvise_discarded && !part->is_protected;
    if (part != nullptr && only_discards(cause) && !needs_zeros) return;
    if (is_moved) make_alias(*part);  // `free` does not call before_unmapping.
    try {
      const bool is_kept = part != nullptr && !part->alias.is_empty() && cause != Unmapping::madvise_removed;
      for_each_gap(piece, [&](os::AddressRange gap) {
        if (needs_zeros) map_zeros(gap);
        unmapped_[gap.begin] = {gap.end, cause, is_kept};
        note_change(is_kept ? shm::KeyRecord::kPagesElsewhere : shm::KeyRecord::kPagesLost);
      });
    } catch (const std::bad_alloc&) {
      all_lost_ = cause;
      note_change(shm::KeyRecord::kPagesLost);
    }
  });
}

void WatchedRegion::before_protecting(os::AddressRange range, int protection) {
  if ((protection & protection_) == protection_) return;
  for_each_piece(shared_, range.intersection(pages_), [this](os::AddressRange /*piece*/, SharedPart* part) {
    if (part != nullptr) make_alias(*part);
    const bool is_kept = part != nullptr && !part->alias.is_empty();
    if (is_kept) part->is_protected = true;
    note_change(is_kept ? shm::KeyRecord::kPagesElsewhere : shm::KeyRecord::kPagesProtected);
  });
}

WatchedRegion::UnmappedRanges::const_iterator WatchedRegion::first_unmapped_after(std::uint64_t address) const {
  const auto next = unmapped_.upper_bound(address);
  return next != unmapped_.begin() && std::prev(next)->second.end > address ? std::prev(next) : next;
}

bool WatchedRegion::is_unmapped(os::AddressRange range) const {
  const auto next = first_unmapped_after(range.begin);
  return all_lost_ || (next != unmapped_.end() && next->first < range.end);
}

std::optional<device::Loss> WatchedRegion::redirect(const device::Buffer& buffer, device::Buffers& places) const {
  if (all_lost_) return device::Loss{buffer, *all_lost_};
  const os::AddressRange range = buffer.range();
  std::optional<Unmapping> cause;
  for (auto next = first_unmapped_after(range.begin); next != unmapped_.end() && next->first < range.end; ++next) {
    cause = next->second.cause;
    if (!next->second.is_kept) return device::Loss{buffer, *cause};
  }
  bool fits = true;
  for_each_piece(shared_, range, [&](os::AddressRange piece, const SharedPart* part) {
    const bool is_elsewhere = part != nullptr && (part->is_protected || is_unmapped(piece));
    const std::uint64_t address = is_elsewhere ? part->alias.begin + (piece.begin - part->range.begin) : piece.begin;
    fits = fits && places.append({address, static_cast<std::uint32_t>(piece.size()), buffer.key, buffer.record});
  });
  if (fits) return std::nullopt;
  return device::Loss{buffer, cause.value_or(Unmapping::munmap)};
}

}  // namespace verbena::memory
