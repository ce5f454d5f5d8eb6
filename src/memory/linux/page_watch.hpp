// Keeps a key from reaching memory that the program has mapped where its region used to be. It hears of the program's
// memory calls from libverbena-memory.so, and marks the key records of the regions that they touch. Thread-safe.
#pragma once

#include "base/lock_rank.hpp"
#include "memory/linux/watched_region.hpp"
#include "os/linux/distant_memory.hpp"
#include "os/linux/memory_listener.hpp"
#include "os/range_index.hpp"

namespace verbena::memory {

class PageWatch final : public device::PageWatch, public os::MemoryListener {
 public:
  PageWatch(const os::MemoryMap& map, const shm::ProcessView& own) : map_(map), own_(own) {}

  void start() override;
  void stop() override;
  Handle add(os::AddressRange pages, int protection, std::span<const os::MappedArea> areas) override;
  void publish_in(shm::KeyRecord& record, Region& region) override;
  void remove(Region& region) override;
  std::optional<device::Loss> redirect(device::Buffers& buffers) override;
  bool is_unmapped(const shm::KeyRecord& region, os::AddressRange part) override;

  // Changes whenever the program calls madvise on registered memory. Empty if that cannot be known.
  std::optional<std::uint64_t> advice_count() const;

  bool may_be_registered(os::AddressRange range) const override;
  void before_unmapping(os::AddressRange range) override;
  void after_unmapping(os::AddressRange range, os::Unmapping cause, std::uint64_t registrations_before) override;
  void before_protecting(os::AddressRange range, int protection) override;
  void on_advice(os::AddressRange range) override;
  os::AddressRange segment_at(std::uint64_t address) override;
  int call_malloc_trim(int (*trim)(std::size_t), std::size_t padding) override;

 private:
  class Lock;

  const WatchedRegion* find(const shm::KeyRecord& record, os::AddressRange part) const;
  void for_each_region_in(os::AddressRange range, auto visit);
  std::vector<os::AddressRange> ranges_that_malloc_may_own();
  bool is_in_own_process() const;

  const os::MemoryMap& map_;
  const shm::ProcessView& own_;
  int pid_ = 0;
  Mutex<LockRank::page_watch> mutex_;
  std::pmr::unsynchronized_pool_resource heap_{os::distant_pages()};
  os::RangeIndex<WatchedRegion> regions_{&heap_};
  // How many regions touch each MiB of address space. Those that are 4 GiB apart share a count.
  std::array<std::atomic<std::uint32_t>, 4096> counts_{};
  std::atomic<std::uint64_t> advice_count_{0};
};

}  // namespace verbena::memory
