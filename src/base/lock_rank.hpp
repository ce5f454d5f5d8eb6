// The order of all locks.
#pragma once

#include <cstdint>

namespace verbena {

enum class LockRank : std::uint8_t { device_opening, memory_sharing, live_objects, end };

}  // namespace verbena
