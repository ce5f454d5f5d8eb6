#pragma once

#include <memory>
#include <mutex>

#include "device/fault.hpp"
#include "device/watched_region.hpp"
#include "os/linux/distant_memory.hpp"
#include "os/range_index.hpp"

namespace verbena::device {

Fault explain_loss(const Consequence& kind, const Loss& loss);

// Keeps a key from reaching memory that the program has mapped where its region used to be. It hears of the program's
// memory calls from libverbena-memory.so, and marks the key records of the regions that they touch. Thread-safe.
class PageWatch final : public os::MemoryListener {
 public:
  struct Unwatch {
    PageWatch* watch;
    void operator()(WatchedRegion* region) const { watch->remove(region); }
  };
  using Handle = std::unique_ptr<WatchedRegion, Unwatch>;

  explicit PageWatch(const os::MemoryMap& map) : map_(map) {}

  // The watch must then last as long as the process, or until it stops.
  void start();
  static void stop();

  Handle add(const WatchedRegion::Registration& registration);
  void publish_in(shm::KeyRecord& record, WatchedRegion& region);

  // For the owner, before it uses buffers. Replaces them by the places where their pages are now.
  std::optional<Loss> redirect(Buffers& buffers) {
    const auto needs_it = [](const Buffer& buffer) {
      return buffer.record != nullptr && buffer.record->has_unmapped_pages();
    };
    if (std::ranges::none_of(buffers, needs_it)) [[likely]]
      return std::nullopt;
    return redirect_all(buffers);
  }
  Verdict redirect(const Consequence& kind, Buffers& buffers) {
    if (const std::optional<Loss> loss = redirect(buffers)) [[unlikely]]
      return explain_loss(kind, *loss);
    return std::nullopt;
  }
  // Whether the program has unmapped any of this part of the region.
  bool is_unmapped(const shm::KeyRecord& region, os::AddressRange part);

  // Changes whenever registered memory gets advice. Empty if that cannot be known.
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

  void remove(WatchedRegion* region);
  [[gnu::noinline]] std::optional<Loss> redirect_all(Buffers& buffers);
  const WatchedRegion* find(const shm::KeyRecord& record, os::AddressRange part) const;
  void for_each_region_in(os::AddressRange range, auto visit);
  std::vector<os::AddressRange> ranges_that_malloc_may_own();
  bool is_in_own_process() const;

  const os::MemoryMap& map_;
  int pid_ = 0;
  std::mutex mutex_;
  std::pmr::unsynchronized_pool_resource heap_{os::distant_pages()};
  os::RangeIndex<WatchedRegion> regions_{&heap_};
  // How many regions touch each MiB of address space. Those that are 4 GiB apart share a count.
  std::array<std::atomic<std::uint32_t>, 4096> counts_{};
  std::atomic<std::uint64_t> advice_count_{0};
};

}  // namespace verbena::device
