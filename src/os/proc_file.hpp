#pragma once

#include <array>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string_view>

// Reading the text files of /proc.
namespace verbena::os {

// Calls `test` with each line, which ends in a null character, until it says true. Empty if the file cannot be opened.
std::optional<bool> scan_lines(const char* path, auto test) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file{std::fopen(path, "re"), std::fclose};
  if (!file) return std::nullopt;
  for (std::array<char, PATH_MAX + 128> line; std::fgets(line.data(), line.size(), file.get()) != nullptr;) {
    if (test(std::string_view{line.data()})) return true;
  }
  return false;
}

bool find_line(const char* path, auto test) { return scan_lines(path, test).value_or(false); }

// The number in such a line as "VmPin: 12 kB".
inline std::optional<std::uint64_t> number_after(std::string_view label, std::string_view line) {
  if (!line.starts_with(label)) return std::nullopt;
  return std::strtoull(line.data() + label.size(), nullptr, 10);
}

}  // namespace verbena::os
