#include "cli/descendants.hpp"

#include <filesystem>
#include <fstream>
#include <sstream>

#include "config/option_text.hpp"

namespace verbena::cli {
namespace {

// In clock ticks since boot, or 0 if the process has gone.
std::uint64_t start_time_of(const std::filesystem::path& process) {
  constexpr int kFieldsAfterName = 19;
  std::string text;
  std::getline(std::ifstream{process / "stat"}, text, '\0');
  std::istringstream fields{text.substr(text.rfind(')') + 1)};
  for (int field = 0; field < kFieldsAfterName; ++field) fields >> text;
  std::uint64_t ticks = 0;
  fields >> ticks;
  return ticks;
}

bool has_in_environment(const std::filesystem::path& process, const std::string& assignment) {
  std::ifstream environment{process / "environ"};
  for (std::string entry; std::getline(environment, entry, '\0');) {
    if (entry == assignment) return true;
  }
  return false;
}

}  // namespace

std::optional<pid_t> find_descendant(const std::string& assignment) {
  const std::uint64_t own_start = start_time_of("/proc/self");
  std::error_code error;
  for (std::filesystem::directory_iterator entry{"/proc", error}, end; entry != end; entry.increment(error)) {
    pid_t pid = 0;
    if (!parse_number(entry->path().filename().native(), pid) || start_time_of(*entry) < own_start) continue;
    if (has_in_environment(*entry, assignment)) return pid;
  }
  return std::nullopt;
}

}  // namespace verbena::cli
