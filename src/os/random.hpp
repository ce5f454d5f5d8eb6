// Random bits that others cannot predict. Getting them is not a cancellation point.
#pragma once

#include <cstdint>

namespace verbena::os {

std::uint64_t random_bits();

}  // namespace verbena::os
