#include "memory/linux/shared_mappings.hpp"

#include <sys/mman.h>

#include <algorithm>

#include "base/immovable.hpp"
#include "memory/linux/page_moves.hpp"
#include "memory/memory.hpp"
#include "report/c_boundary.hpp"

namespace verbena::memory {

class SharedMappings::Extent : Immovable {
 public:
  Extent(SharedMappings& owner, std::shared_ptr<BackingFile> backing, const ExtentKey& key, std::uint32_t index)
      : owner_(owner), backing_(std::move(backing)), key_(key), index_(index) {
    shm::ExtentRecord& record = owner_.tables_.extents[index_];
    record.address = key.range.begin;
    record.length = key.range.size();
    record.file = backing_->file_number();
    record.offset = key.offset;
    record.writable = key.writable;
    record.id.store(++owner_.last_extent_id_);
  }
  ~Extent() {
    owner_.tables_.extents[index_].id.store(0);
    owner_.extents_.erase(key_);
  }

  std::uint32_t index() const { return index_; }
  std::uint64_t size() const { return key_.range.size(); }

 private:
  SharedMappings& owner_;
  std::shared_ptr<BackingFile> backing_;
  ExtentKey key_;
  std::uint32_t index_;
};

class SharedMappings::Region final : public device::SharedMapping {
 public:
  explicit Region(SharedMappings& owner) : owner_(owner) {}
  ~Region() override {
    const std::scoped_lock lock{owner_.mutex_};
    if (covered) owner_.unmovable_.remove(*covered);
    extents.clear();
    backings.clear();
  }

  // The largest extents, if there are more than a key can list.
  shm::Placement placement() const override {
    shm::Placement listed{};
    auto largest = extents;
    std::sort(largest.begin(), largest.end(), [](const auto& a, const auto& b) { return a->size() > b->size(); });
    for (std::size_t i = 0; i < std::min(listed.size(), largest.size()); ++i) listed[i] = largest[i]->index() + 1;
    return listed;
  }

  bool has_moved_pages() const override { return has_moved; }

  bool has_moved = false;
  std::optional<os::AddressRange> covered;
  std::vector<std::shared_ptr<Extent>> extents;
  // Keeps pages moved while peers reach them without a mapping: moving them back could lose such a write.
  std::vector<std::shared_ptr<BackingFile>> backings;

 private:
  SharedMappings& owner_;
};

SharedMappings::SharedMappings(const device::OwnProcess& process, const os::MemoryMap& map, const PageWatch& watch,
                               shm::LocalTables& tables)
    : process_file_(process.view().file_id()),
      tables_(tables),
      mover_(process, map, watch),
      exported_files_(process.session()) {
  // A paused service thread still writes to the lock that it waits for.
  const auto loop = reinterpret_cast<std::uint64_t>(&process.session().loop());
  unmovable_.add(os::pages_touching({loop, loop + sizeof(os::EventLoop)}));
  // The moves themselves use the thread's control block and errno. Other threads have theirs on their stacks.
  for (const auto address :
       {reinterpret_cast<std::uint64_t>(__builtin_thread_pointer()), reinterpret_cast<std::uint64_t>(&errno)}) {
    unmovable_.add(os::pages_touching({address, address + kCacheLine}));
  }
}

std::unique_ptr<device::SharedMapping> SharedMappings::share(os::AddressRange range,
                                                             std::span<const os::MappedArea> areas) {
  auto region = std::make_unique<Region>(*this);
  const std::scoped_lock lock{mutex_};
  if (areas.empty()) region->backings = mover_.moved_from(range);
  for (const os::MappedArea& area : areas) {
    if (area.shared) {
      share_shared_area(area, *region);
    } else if (mover_.is_movable(area)) {
      const os::AddressRange whole_pages{os::page_ceiling(std::max(range.begin, area.range.begin)),
                                         os::page_floor(std::min(range.end, area.range.end))};
      share_private(whole_pages, area, *region);
    }
  }
  if (!mover_.is_enabled()) return region;
  unmovable_.add(os::pages_touching(range));
  region->covered = os::pages_touching(range);
  return region;
}

void SharedMappings::share_shared_area(const os::MappedArea& area, Region& region) {
  auto backing = area.file == process_file_ ? mover_.find(area.offset) : exported_files_.export_file(area);
  if (!backing) return;
  const ExtentKey key{backing.get(), area.range, area.offset, (area.protection & PROT_WRITE) != 0};
  add_extent(std::move(backing), key, region);
}

void SharedMappings::share_private(os::AddressRange pages, const os::MappedArea& area, Region& region) {
  if (pages.is_empty()) return;
  const std::vector<os::AddressRange> gaps = unmovable_.gaps(pages);
  if (gaps.size() != 1 || gaps.front() != pages) {  // Another thread may have moved some since the areas were read.
    for (auto& backing : mover_.moved_from(pages)) region.backings.push_back(std::move(backing));
  }
  for (const os::AddressRange gap : gaps) {
    std::uint64_t offset = 0;
    auto backing = mover_.move(gap, area, offset);
    if (!backing) continue;
    region.has_moved = true;
    const ExtentKey key{backing.get(), gap, offset, true};
    add_extent(std::move(backing), key, region);
  }
}

void SharedMappings::add_extent(std::shared_ptr<BackingFile> backing, const ExtentKey& key, Region& region) {
  region.backings.push_back(backing);
  if (const auto known = extents_.find(key); known != extents_.end()) {
    region.extents.push_back(known->second.lock());
    return;
  }
  // The lowest free record is reused, so that peers soon drop the stale mapping that they have for it.
  const auto* free = std::find_if(tables_.extents.begin(), tables_.extents.end(),
                                  [](const shm::ExtentRecord& record) { return record.id.load() == 0; });
  if (free == tables_.extents.end()) return;
  auto extent = std::make_shared<Extent>(*this, std::move(backing), key, free - tables_.extents.begin());
  extents_[key] = extent;
  region.extents.push_back(std::move(extent));
}

void SharedMappings::before_fork() {
  mutex_.lock();
  const Status copied = without_exceptions([this] {
    mover_.before_fork();
    return Status{};
  });
  if (!copied)
    report("out-of-resources", Error{0, "the child of this fork will lack registered pages"}, copied.error());
}

void SharedMappings::after_fork() {
  drop_copies();
  mutex_.unlock();
}

Result<std::unique_ptr<device::MemorySharing>> set_up(const device::OwnProcess& process, device::AddressSpace& memory) {
  VERBENA_TRY_LET(tables, process.view().map<shm::LocalTables>(shm::kTransportOffset));
  auto watch = std::make_unique<PageWatch>(memory.map(), process.view());
  auto sharing = std::make_unique<SharedMappings>(process, memory.map(), *watch, *tables);
  memory.set_watch(std::move(watch));
  return sharing;
}

}  // namespace verbena::memory
