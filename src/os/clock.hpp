// The monotonic clock.
#pragma once

#include <chrono>

namespace verbena::os {

using Clock = std::chrono::steady_clock;  // CLOCK_MONOTONIC, so readings compare across processes.
using Instant = Clock::time_point;
using Duration = Clock::duration;

// Lags Clock::now() by some milliseconds, for a fifth of the cost.
Instant coarse_now();

// For timing a spin, at a quarter of the cost. Its pace may be off by a factor of two, and it may jump when the thread
// changes cores.
struct RoughClock {
  using duration = std::chrono::nanoseconds;
  using time_point = std::chrono::time_point<RoughClock, duration>;

  static time_point now() {
#if defined(__x86_64__)
    return time_point{duration{__builtin_ia32_rdtsc() / 3}};
#else
    return time_point{Clock::now().time_since_epoch()};
#endif
  }
};
using RoughInstant = RoughClock::time_point;

}  // namespace verbena::os
