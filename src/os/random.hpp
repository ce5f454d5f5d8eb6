#pragma once

#include <cstdint>

namespace verbena::os {

// 64 bits that others cannot predict. Not a cancellation point.
std::uint64_t random_bits();

}  // namespace verbena::os
