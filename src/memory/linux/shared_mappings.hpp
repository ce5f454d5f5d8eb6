// Makes as much of each region mappable by peers as is safe, and lists it in the table of extents. Peers reach the rest
// by a cross-memory call or the relay, so nothing here can make a registration fail. Thread-safe.
#pragma once

#include "base/lock_rank.hpp"
#include "device/transport.hpp"
#include "memory/linux/coverage.hpp"
#include "memory/linux/exported_files.hpp"
#include "memory/linux/page_mover.hpp"
#include "shm/local_tables.hpp"

namespace verbena::memory {

class SharedMappings final : public device::MemorySharing {
 public:
  SharedMappings(const device::OwnProcess& process, const os::MemoryMap& map, const PageWatch& watch,
                 shm::LocalTables& tables);

  std::unique_ptr<device::SharedMapping> share(os::AddressRange range, std::span<const os::MappedArea> areas) override;

  void before_fork() override;
  void after_fork() override;

 private:
  class Extent;
  class Region;
  // Regions that have the same pages at the same address share one extent.
  struct ExtentKey {
    const BackingFile* backing;
    os::AddressRange range;
    std::uint64_t offset;
    bool writable;

    auto operator<=>(const ExtentKey&) const = default;
  };

  void share_shared_area(const os::MappedArea& area, Region& region);
  void share_private(os::AddressRange pages, const os::MappedArea& area, Region& region);
  void add_extent(std::shared_ptr<BackingFile> backing, const ExtentKey& key, Region& region);

  os::FileId process_file_;
  shm::LocalTables& tables_;
  Mutex<LockRank::memory_sharing> mutex_;
  PageMover mover_;
  ExportedFiles exported_files_;
  Coverage unmovable_;  // Pages that a peer, or the service thread, may be writing at any moment.
  std::map<ExtentKey, std::weak_ptr<Extent>> extents_;
  std::uint64_t last_extent_id_ = 0;
};

}  // namespace verbena::memory
