#pragma once

#include <chrono>

namespace verbena::os {

using Clock = std::chrono::steady_clock;  // CLOCK_MONOTONIC, so readings compare across processes.
using Instant = Clock::time_point;
using Duration = Clock::duration;

}  // namespace verbena::os
