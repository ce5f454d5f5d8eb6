#include "memory/linux/page_watch.hpp"

#include <unistd.h>

#include "base/saved_errno.hpp"
#include "os/cancellation.hpp"
#include "os/linux/page_map.hpp"
#include "os/linux/signals.hpp"
#include "report/c_boundary.hpp"

namespace verbena::memory {
namespace {

using os::Unmapping;

// Calls `test` with the count of each MiB that the range touches, until it returns true.
bool any_count(auto& counts, os::AddressRange range, auto test) {
  if (range.is_empty()) return false;
  const std::uint64_t first = range.begin >> 20, last = std::min((range.end - 1) >> 20, first + counts.size() - 1);
  for (std::uint64_t mebibyte = first; mebibyte <= last; ++mebibyte) {
    if (test(counts[mebibyte % counts.size()])) return true;
  }
  return false;
}

}  // namespace

// The program's memory calls take this lock, in signal handlers and inside its allocator too. So its holder must not be
// interrupted, and must not call malloc or any of those calls.
class PageWatch::Lock {
 public:
  explicit Lock(PageWatch& watch) : lock_(watch.mutex_) {}

 private:
  SavedErrno saved_errno_;
  os::SignalsBlocked no_handlers_{os::SignalsBlocked::Kind::asynchronous};
  std::scoped_lock<Mutex<LockRank::page_watch>> lock_;
};

void PageWatch::start() {
  pid_ = getpid();
  if (verbena_set_memory_listener != nullptr) verbena_set_memory_listener(this);
}

void PageWatch::stop() {
  if (verbena_set_memory_listener != nullptr) verbena_set_memory_listener(nullptr);
}

// A child of a raw clone runs no fork handler, and has neither the key records nor the thread that may hold the lock.
bool PageWatch::is_in_own_process() const { return getpid() == pid_; }

PageWatch::Handle PageWatch::add(os::AddressRange pages, int protection, std::span<const os::MappedArea> areas) {
  const WatchedRegion::Registration registration{pages, protection, areas, own_.file(), own_.file_id()};
  const Lock lock{*this};
  std::pmr::polymorphic_allocator<> allocator{&heap_};
  auto* region = allocator.new_object<WatchedRegion>(registration, ++registrations_, &heap_);
  try {
    regions_.add(region->pages(), region);
  } catch (const std::bad_alloc&) {
    allocator.delete_object(region);
    throw;
  }
  any_count(counts_, region->pages(), [](auto& count) { return ++count, false; });
  return Handle{region, {this}};
}

void PageWatch::remove(Region& watched) {
  auto* region = static_cast<WatchedRegion*>(&watched);
  const Lock lock{*this};
  any_count(counts_, region->pages(), [](auto& count) { return --count, false; });
  regions_.remove(region->pages(), region);
  std::pmr::polymorphic_allocator<>{&heap_}.delete_object(region);
}

void PageWatch::publish_in(shm::KeyRecord& record, Region& region) {
  const Lock lock{*this};
  static_cast<WatchedRegion&>(region).publish_in(record);
}

const WatchedRegion* PageWatch::find(const shm::KeyRecord& record, os::AddressRange part) const {
  return regions_.find_if(part, [&](const WatchedRegion& region) { return region.record() == &record; });
}

std::optional<device::Loss> PageWatch::redirect(device::Buffers& buffers) {
  const Lock lock{*this};
  device::Buffers places;
  for (const device::Buffer& buffer : buffers) {
    const WatchedRegion* region = buffer.record != nullptr ? find(*buffer.record, buffer.range()) : nullptr;
    if (region != nullptr) {
      if (const std::optional<device::Loss> loss = region->redirect(buffer, places)) return loss;
    } else if (!places.append(buffer)) {
      return device::Loss{buffer, Unmapping::munmap};
    }
  }
  buffers = places;
  return std::nullopt;
}

bool PageWatch::is_unmapped(const shm::KeyRecord& region, os::AddressRange part) {
  const Lock lock{*this};
  const WatchedRegion* watched = find(region, part);
  return watched != nullptr && watched->is_unmapped(part);
}

bool PageWatch::may_be_registered(os::AddressRange range) const {
  return any_count(counts_, range, [](const auto& count) { return count.load(std::memory_order_relaxed) != 0; });
}

void PageWatch::for_each_region_in(os::AddressRange range, auto visit) {
  if (!may_be_registered(range) || !is_in_own_process()) return;
  const TsanIgnoreScope tsan_ignores;
  const Lock lock{*this};
  regions_.for_each(range, visit);
}

void PageWatch::before_unmapping(os::AddressRange range) {
  for_each_region_in(range, [range](WatchedRegion& region) { region.before_unmapping(range); });
}

void PageWatch::after_unmapping(os::AddressRange range, Unmapping cause, std::uint64_t registrations_before) {
  for_each_region_in(range, [=](WatchedRegion& region) {
    if (region.serial() <= registrations_before) region.after_unmapping(range, cause);
  });
}

void PageWatch::before_protecting(os::AddressRange range, int protection) {
  for_each_region_in(range, [=](WatchedRegion& region) { region.before_protecting(range, protection); });
}

void PageWatch::on_advice(os::AddressRange range) {
  if (may_be_registered(range)) ++advice_count_;
}

std::optional<std::uint64_t> PageWatch::advice_count() const {
  return verbena_set_memory_listener != nullptr ? std::optional{advice_count_.load()} : std::nullopt;
}

// mprotect and madvise may have split the segment into several areas.
os::AddressRange PageWatch::segment_at(std::uint64_t address) {
  const SavedErrno saved_errno;
  os::AddressRange segment{address, address};
  std::ignore = without_exceptions([&] {
    for (std::optional<os::FileId> file; is_in_own_process();) {
      const auto areas = map_.areas({segment.end, segment.end + 1});
      if (!areas || areas->empty()) break;
      const os::MappedArea& area = areas->front();
      if (!area.shared || area.file != file.value_or(area.file) || area.offset != area.range.begin - address) break;
      file = area.file;
      segment.end = area.range.end;
    }
    return Status{};
  });
  return segment;
}

// Sorted and disjoint. Beyond the program break, an arena's heaps have at most 64 MiB each.
std::vector<os::AddressRange> PageWatch::ranges_that_malloc_may_own() {
  const auto program_break = reinterpret_cast<std::uint64_t>(sbrk(0));
  std::vector<os::AddressRange> ranges;
  for (std::size_t count = 1; ranges.size() < count;) {  // Retries, since the list cannot grow under the lock.
    ranges.resize(count);
    count = 0;
    for_each_region_in(os::kAllAddresses, [&](const WatchedRegion& region) {
      const bool may_own = region.pages().begin < program_break || region.pages().size() <= 64 << 20;
      if (may_own && !region.has_shared_pages() && ++count <= ranges.size()) ranges[count - 1] = region.pages();
    });
    if (count < ranges.size()) ranges.resize(count);
  }
  std::ranges::sort(ranges);
  std::vector<os::AddressRange> merged;
  for (const os::AddressRange& range : ranges) {
    if (merged.empty() || range.begin > merged.back().end) merged.push_back(range);
    merged.back().end = std::max(merged.back().end, range.end);
  }
  return merged;
}

// A page that had contents before the call and has none after it has been discarded.
int PageWatch::call_malloc_trim(int (*trim)(std::size_t), std::size_t padding) {
  const std::uint64_t registrations_before = registrations();
  const os::NoCancellation no_cancellation;
  std::optional<os::PageMap> page_map;
  std::vector<os::AddressRange> touched;
  std::ignore = without_exceptions([&] {
    const SavedErrno saved_errno;
    for (const os::AddressRange& range : ranges_that_malloc_may_own()) {
      if (!page_map) page_map.emplace();
      page_map->for_each_touched_run(range, [&](os::AddressRange run) { return touched.push_back(run), true; });
    }
    return Status{};
  });

  const int result = trim(padding);

  const SavedErrno saved_errno;
  for (os::AddressRange rest : touched) {
    const auto note_gap_before = [&](os::AddressRange run) {
      after_unmapping({std::exchange(rest.begin, run.end), run.begin}, Unmapping::malloc_trim, registrations_before);
      return true;
    };
    if (page_map->for_each_touched_run(rest, note_gap_before)) note_gap_before({rest.end, rest.end});
  }
  return result;
}

}  // namespace verbena::memory
