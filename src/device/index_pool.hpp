// Allocates the indexes of a table. A freed one is not reused until `reuse_delay` others have been freed, so that a
// stale number finds nothing rather than another object, while the part of the table that is touched stays small.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <optional>
#include <unordered_map>

#include "os/random.hpp"

namespace verbena::device {

class IndexPool {
 public:
  // The order in which unused indexes are given out. Random ones touch more of the table.
  enum class Order : std::uint8_t { from_zero, from_anywhere, random };

  // Random indexes are drawn from one `span` of the table after another, beginning anywhere.
  IndexPool(std::uint32_t capacity, std::uint32_t reuse_delay, Order order = Order::from_zero, std::uint32_t span = ~0U)
      : capacity_(capacity),
        reuse_delay_(reuse_delay),
        first_(order != Order::from_zero ? os::random_bits() % capacity : 0),
        span_(std::min(span, capacity)),
        is_random_(order == Order::random) {}

  std::uint32_t capacity() const { return capacity_; }

  std::optional<std::uint32_t> take() {
    if (fresh_ < capacity_ && freed_.size() <= reuse_delay_)
      return (first_ + (is_random_ ? draw() : fresh_++)) % capacity_;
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
  // One step of a Fisher-Yates shuffle of a list in which only the places that differ from their index are stored.
  std::uint32_t draw() {
    const auto at = [this](std::uint32_t place) {
      const auto found = moved_.find(place);
      return found != moved_.end() ? found->second : place;
    };
    const std::uint32_t place = fresh_ + os::random_bits() % (span_ - fresh_ % span_), index = at(place);
    moved_[place] = at(fresh_);
    moved_.erase(fresh_++);
    return index;
  }

  std::uint32_t capacity_;
  std::uint32_t reuse_delay_;
  std::uint32_t first_;
  std::uint32_t span_;  // Must divide the capacity.
  bool is_random_;
  std::uint32_t fresh_ = 0;
  std::unordered_map<std::uint32_t, std::uint32_t> moved_;
  std::deque<std::uint32_t> freed_;
};

}  // namespace verbena::device
