#pragma once

#include <algorithm>

#include "os/clock.hpp"

namespace verbena::stream {

// How long a thread spins before it sleeps. A spin that does not pay halves the next, for the peer may be idle or
// waiting for this very core. Now and then, and more rarely each time that it fails, the longest is tried again.
class SpinPolicy {
 public:
  os::Duration next_length() {
    is_trial_ = length_ == kShortest && --waits_until_trial_ == 0;
    return is_trial_ ? kLongest : length_;
  }

  void learn(bool has_paid) {
    length_ = has_paid ? kLongest : std::max(length_ / 2, kShortest);
    if (has_paid) {
      waits_until_trial_ = waits_between_trials_ = kFewestWaitsBetweenTrials;
    } else if (is_trial_) {
      waits_until_trial_ = waits_between_trials_ = std::min(2 * waits_between_trials_, kMostWaitsBetweenTrials);
    }
  }

 private:
  // It outlasts the waking of a peer that sleeps, or two sleepers would never get back to spinning.
  static constexpr os::Duration kLongest = std::chrono::microseconds{150};
  static constexpr os::Duration kShortest = std::chrono::microseconds{2};
  static constexpr unsigned kFewestWaitsBetweenTrials = 4;
  static constexpr unsigned kMostWaitsBetweenTrials = 256;

  os::Duration length_ = kLongest;
  unsigned waits_until_trial_ = kFewestWaitsBetweenTrials;
  unsigned waits_between_trials_ = kFewestWaitsBetweenTrials;
  bool is_trial_ = false;
};

}  // namespace verbena::stream
