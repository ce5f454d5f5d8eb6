#pragma once

#include <algorithm>

#include "os/clock.hpp"

namespace verbena::cm {

// The source of a request can be forged, and an accepted request is answered again and again. This lets those repeats
// go out freely in ordinary use, and holds them to one for each request under a flood.
class ResendBudget {
 public:
  static constexpr int kMost = 1024;
  static constexpr std::chrono::milliseconds kTimeForOne{100};

  void on_request() { left_ = std::min(left_ + 1, kMost); }

  bool spend(os::Instant now) {
    const auto earned = (now - counted_until_) / kTimeForOne;
    counted_until_ += earned * kTimeForOne;
    left_ = static_cast<int>(std::min<std::int64_t>(left_ + earned, kMost));
    if (left_ == 0) return false;
    --left_;
    return true;
  }

 private:
  int left_ = kMost;
  os::Instant counted_until_;
};

}  // namespace verbena::cm
