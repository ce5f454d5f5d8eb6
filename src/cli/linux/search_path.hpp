// Finds programs as execvp does.
#pragma once

#include <string>
#include <vector>

namespace verbena::cli {

inline constexpr const char* kDefaultPath = "/bin:/usr/bin";  // What execvp searches if PATH is not set.

// Every executable file of that name, in the order of PATH.
std::vector<std::string> find_in_path(const std::string& name);

}  // namespace verbena::cli
