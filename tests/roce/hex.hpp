#pragma once

#include <string>

namespace verbena::test {

// Spaces mean nothing.
inline std::string from_hex(std::string text) {
  std::erase(text, ' ');
  std::string bytes;
  for (std::size_t at = 0; at < text.size(); at += 2) bytes += static_cast<char>(std::stoi(text.substr(at, 2), {}, 16));
  return bytes;
}

}  // namespace verbena::test
