// A token bucket against traffic amplification. A REQ's source can be forged, and its REP is retransmitted many times.
// This allows that in ordinary use, and limits it to one retransmission for each request under a flood.
#pragma once

#include <algorithm>

#include "os/clock.hpp"

namespace verbena::cm {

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
