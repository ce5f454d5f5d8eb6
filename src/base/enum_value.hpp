// Reads a field of enum type as a number: a C caller may have put any value in it, which C++ may not read as the enum.
#pragma once

#include <cstdint>
#include <cstring>

namespace verbena {

template <class Enum>
std::uint32_t number_in(const Enum& field) {
  static_assert(sizeof field == sizeof(std::uint32_t));
  std::uint32_t number = 0;
  std::memcpy(&number, &field, sizeof number);
  return number;
}

}  // namespace verbena
