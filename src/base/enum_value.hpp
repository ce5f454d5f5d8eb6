#pragma once

#include <cstdint>
#include <cstring>

namespace verbena {

// A C caller may have put any number in a field of enum type, and C++ may not read that as the enum.
template <class Enum>
std::uint32_t number_in(const Enum& field) {
  static_assert(sizeof field == sizeof(std::uint32_t));
  std::uint32_t number = 0;
  std::memcpy(&number, &field, sizeof number);
  return number;
}

}  // namespace verbena
