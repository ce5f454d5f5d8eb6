// Maps the parts of a process file that are asked for, and keeps them mapped. The first windows are small, to spare
// address space. Later ones grow, to stay far below the kernel's limit on mappings. Thread-safe.
#pragma once

#include <array>
#include <atomic>
#include <map>

#include "base/lock_rank.hpp"
#include "os/fd.hpp"
#include "os/mapping.hpp"

namespace verbena::shm {

class FileWindows {
 public:
  static constexpr std::uint64_t kSmallest = 256 << 10;
  static constexpr std::uint64_t kLargest = 64 << 20;

  explicit FileWindows(const os::Fd& file) : file_(file) {}

  // `offset` must be a multiple of `size` rounded up to a power of two, which is at most kLargest.
  Result<std::byte*> map(std::uint64_t offset, std::uint64_t size) {
    const Window* window = recent_[slot_of(offset)].load(std::memory_order_acquire);
    if (window == nullptr || offset < window->offset || offset + size > window->offset + window->mapping.size())
        [[unlikely]]
      return find_or_map(offset, size);
    return window->mapping.data() + (offset - window->offset);
  }

 private:
  struct Window {
    std::uint64_t offset;
    os::Mapping mapping;
  };

  static std::size_t slot_of(std::uint64_t offset) { return (offset / kSmallest * 0x9e37'79b9'7f4a'7c15) >> 56; }
  Result<std::byte*> find_or_map(std::uint64_t offset, std::uint64_t size);
  const Window* find(std::uint64_t offset, std::uint64_t least_size) const;

  std::array<std::atomic<const Window*>, 256> recent_{};
  const os::Fd& file_;
  Mutex<LockRank::file_windows> mutex_;
  std::map<std::pair<std::uint64_t, std::uint64_t>, Window> windows_;  // By offset and size.
};

}  // namespace verbena::shm
