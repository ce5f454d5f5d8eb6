// The monotonic clock.
#pragma once

#include <chrono>

namespace verbena::os {

using Clock = std::chrono::steady_clock;  // CLOCK_MONOTONIC, so readings compare across processes.
using Instant = Clock::time_point;
using Duration = Clock::duration;

// Lags Clock::now() by some milliseconds, for a fifth of the cost.
Instant coarse_now();

}  // namespace verbena::os
