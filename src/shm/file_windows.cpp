#include "shm/file_windows.hpp"

#include <bit>

namespace verbena::shm {
namespace {

constexpr std::size_t kWindowsOfEachSize = 256;

}  // namespace

const FileWindows::Window* FileWindows::find(std::uint64_t offset, std::uint64_t least_size) const {
  for (std::uint64_t size = least_size; size <= kLargest; size *= 2) {
    if (const auto found = windows_.find({offset - offset % size, size}); found != windows_.end())
      return &found->second;
  }
  return nullptr;
}

Result<std::byte*> FileWindows::find_or_map(std::uint64_t offset, std::uint64_t size) {
  const std::scoped_lock lock{mutex_};
  std::uint64_t window_size = std::max(std::bit_ceil(size), kSmallest);
  const Window* window = find(offset, window_size);
  if (window == nullptr) {
    const std::size_t doublings = std::min<std::size_t>(windows_.size() / kWindowsOfEachSize, 32);
    window_size = std::clamp(kSmallest << doublings, window_size, kLargest);
    const std::uint64_t start = offset - offset % window_size;
    VERBENA_TRY_LET(mapping, os::Mapping::shared(file_.get(), start, window_size));
    window = &(windows_[{start, window_size}] = {start, std::move(mapping)});
  }
  recent_[slot_of(offset)].store(window, std::memory_order_release);
  return window->mapping.data() + (offset - window->offset);
}

}  // namespace verbena::shm
