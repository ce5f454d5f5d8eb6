// Reading /proc. Nothing here allocates or is a cancellation point.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "base/function_ref.hpp"

namespace verbena::os {

using LineTest = FunctionRef<bool(std::string_view)>;

// Calls `test` with each line, null-terminated, until it returns true. Empty if the file cannot be opened.
std::optional<bool> scan_lines(const char* path, LineTest test);
inline bool find_line(const char* path, LineTest test) { return scan_lines(path, test).value_or(false); }

// The number in such a line as "VmPin: 12 kB". Empty also if there is a word in its place.
std::optional<std::uint64_t> number_after(std::string_view label, std::string_view line);
std::optional<std::uint64_t> number_in_file(const char* path, std::string_view label = "");

// Calls `test` with each open descriptor, from the lowest, until it returns true. Empty if they cannot be listed.
std::optional<bool> scan_descriptors(FunctionRef<bool(int)> test);
void close_from(int first);  // As closefrom, which came with glibc 2.34.

// The number of the namespace that a link under /proc names, or 0 if it cannot be read.
std::uint64_t namespace_inode(const char* path);

// 0 if the kernel does not say.
std::uint64_t seccomp_filter_count();

}  // namespace verbena::os
