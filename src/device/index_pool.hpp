#pragma once

#include <cstdint>
#include <deque>
#include <optional>

namespace verbena::device {

// Gives out the indexes of a table. A freed one rests until `rest` others have been freed, so that a stale number finds
// nothing rather than a stranger, while the part of the table that is touched stays small.
class IndexPool {
 public:
  IndexPool(std::uint32_t capacity, std::uint32_t rest, std::uint32_t first = 0)
      : capacity_(capacity), rest_(rest), first_(first) {}

  std::optional<std::uint32_t> take() {
    if (fresh_ < capacity_ && freed_.size() <= rest_) return (first_ + fresh_++) % capacity_;
    if (freed_.empty()) return std::nullopt;
    const std::uint32_t index = freed_.front();
    freed_.pop_front();
    return index;
  }

  // Called from destructors. If memory has run out, the index is lost.
  void give_back(std::uint32_t index) noexcept {
    try {
      freed_.push_back(index);
    } catch (const std::bad_alloc&) {
    }
  }

 private:
  std::uint32_t capacity_;
  std::uint32_t rest_;
  std::uint32_t first_;
  std::uint32_t fresh_ = 0;
  std::deque<std::uint32_t> freed_;
};

}  // namespace verbena::device
