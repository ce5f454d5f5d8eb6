// The files that Linux would show for the devices under /sys and /dev.
#pragma once

#include <sys/types.h>

#include <cstring>
#include <functional>
#include <vector>

#include "base/result.hpp"

namespace verbena::sysfs {

inline constexpr std::string_view kClassFolder = "/sys/class/infiniband";
inline constexpr std::string_view kVerbsClassFolder = "/sys/class/infiniband_verbs";
inline constexpr std::string_view kParentsFolder = "/sys/devices/verbena";  // Where a bus would hold the adapters.
inline constexpr std::string_view kDeviceFolder = "/dev/infiniband";

inline bool is_in_tree(const char* path) {
  const auto is_under = [path](std::string_view folder) {
    return std::strncmp(path, folder.data(), folder.size()) == 0 &&
           (path[folder.size()] == '\0' || path[folder.size()] == '/');
  };
  return path != nullptr &&
         (is_under(kClassFolder) || is_under(kVerbsClassFolder) || is_under(kParentsFolder) || is_under(kDeviceFolder));
}

// Whether the path has the last name of one of those folders in it.
inline bool may_name_root(const char* path) {
  return std::strstr(path, "infiniband") != nullptr || std::strstr(path, "verbena") != nullptr;
}

struct Node {
  std::string path;
  mode_t mode = 0;
  dev_t device = 0;
  std::function<Result<std::string>()> read;  // A file's line, as it is at the time of the call.
  std::string target;                         // Of a link. It is relative, and names a folder.
};

std::uint32_t count_devices();
// A folder comes before what it holds. Further devices only add to the end, so a node's index can identify it.
std::vector<Node> describe_devices(std::uint32_t count);

}  // namespace verbena::sysfs
