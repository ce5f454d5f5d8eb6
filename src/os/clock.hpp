#pragma once

#include <chrono>
#include <ctime>

namespace verbena::os {

using Clock = std::chrono::steady_clock;  // CLOCK_MONOTONIC, so readings compare across processes.
using Instant = Clock::time_point;
using Duration = Clock::duration;

// Some milliseconds behind, for a fifth of the cost.
inline Instant coarse_now() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return Instant{std::chrono::seconds{now.tv_sec} + std::chrono::nanoseconds{now.tv_nsec}};
}

}  // namespace verbena::os
