#pragma once

#include <algorithm>

#include "os/clock.hpp"

namespace verbena::cm {

// The source of a request can be forged, and an accepted request is answered again and again. This lets those repeats
// go out freely in ordinary use, and holds them to one for each request under a flood.
class RetransmitBudget {
 public:
  static constexpr int kCapacity = 1024;
  static constexpr std::chrono::milliseconds kRefillInterval{100};

  void on_request() { left_ = std::min(left_ + 1, kCapacity); }

  bool spend(os::Instant now) {
    const auto earned = (now - counted_until_) / kRefillInterval;
    counted_until_ += earned * kRefillInterval;
    left_ = static_cast<int>(std::min<std::int64_t>(left_ + earned, kCapacity));
    if (left_ == 0) return false;
    --left_;
    return true;
  }

 private:
  int left_ = kCapacity;
  os::Instant counted_until_;
};

}  // namespace verbena::cm
