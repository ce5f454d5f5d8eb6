// How long a waiting thread spins, and whether it yields its core meanwhile. Both adapt to how earlier waits went.
#pragma once

#include <algorithm>
#include <utility>

#include "os/clock.hpp"

namespace verbena::stream {

// A spin that ends without an event halves the next, since the peer may be idle or waiting for this very core. Now and
// then the longest spin is tried again, more rarely each time that this fails.
class SpinPolicy {
 public:
  os::Duration next_length() {
    is_trial_ = length_ == kShortest && --waits_until_trial_ == 0;
    return is_trial_ ? kLongest : length_;
  }

  bool is_futile() const { return length_ == kShortest && !is_trial_; }
  // Whether the last wait let another thread run, which may be the one to answer.
  bool is_sharing_core() const { return is_sharing_core_; }

  void learn(bool has_paid, bool has_yielded_core) {
    is_sharing_core_ = has_yielded_core;
    length_ = has_paid ? kLongest : std::max(length_ / 2, kShortest);
    if (has_paid) {
      waits_until_trial_ = waits_between_trials_ = kFewestWaitsBetweenTrials;
    } else if (is_trial_) {
      waits_until_trial_ = waits_between_trials_ = std::min(2 * waits_between_trials_, kMostWaitsBetweenTrials);
    }
  }

 private:
  // Longer than a sleeping peer takes to wake, or two sleepers would never get back to spinning.
  static constexpr os::Duration kLongest = std::chrono::microseconds{150};
  static constexpr os::Duration kShortest = std::chrono::microseconds{2};
  static constexpr unsigned kFewestWaitsBetweenTrials = 4;
  static constexpr unsigned kMostWaitsBetweenTrials = 256;

  os::Duration length_ = kLongest;
  unsigned waits_until_trial_ = kFewestWaitsBetweenTrials;
  unsigned waits_between_trials_ = kFewestWaitsBetweenTrials;
  bool is_trial_ = false;
  bool is_sharing_core_ = false;
};

// Among threads that soon wait again, yielding is much cheaper than sleeping and waking. But a thread that computes
// keeps the core for its whole time slice, where a sleeper would have been woken at once. So a long yield stops all
// yielding, for longer each time that the short ones have not made up for it. The back-off ends at a multiple of its
// length, so that all processes try again together: the scheduler prefers a sleeper to threads that yield, and so one
// process that is backing off makes the others' yields long.
class YieldPolicy {
 public:
  bool is_allowed(os::Instant now) const { return now >= backoff_until_; }

  void learn(os::Instant began, os::Duration taken) {
    const os::Instant now = began + taken;
    if (taken < kLongYield) {
      gain_ += kGainOfAYield;
    } else if (is_allowed(now)) {
      backoff_ = std::exchange(gain_, {}) < taken ? std::min(8 * backoff_, kLongestBackoff) : kShortestBackoff;
      backoff_until_ = now + backoff_ - now.time_since_epoch() % backoff_;
    }
  }

 private:
  static constexpr os::Duration kLongYield = std::chrono::microseconds{700};
  static constexpr os::Duration kGainOfAYield = std::chrono::microseconds{5};
  static constexpr os::Duration kShortestBackoff = std::chrono::milliseconds{2};
  static constexpr os::Duration kLongestBackoff = 512 * kShortestBackoff;

  os::Instant backoff_until_{};
  os::Duration gain_{};
  os::Duration backoff_ = kShortestBackoff;
};

}  // namespace verbena::stream
