#pragma once

#include <cstdint>
#include <cstdlib>
#include <string>

namespace verbena::test {

// For environment variables such as TEST_SEED.
inline std::uint64_t number_in(const char* variable, std::uint64_t otherwise) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::stoull(text) : otherwise;
}

}  // namespace verbena::test
