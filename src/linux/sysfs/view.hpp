// The "view": the devices' files under /sys/class and /dev, served from memory so that nothing is left behind. An open
// file or folder of the view is a sealed memfd whose time stamp names its node, so it needs no table and survives dup,
// fork and exec. These functions throw nothing, are no cancellation points, and fail as libc does.
#pragma once

#include <dirent.h>
#include <sys/stat.h>

#include <array>
#include <climits>
#include <cstring>
#include <string_view>

namespace verbena::sysfs {

inline constexpr std::string_view kClassFolder = "/sys/class/infiniband";
inline constexpr std::string_view kVerbsClassFolder = "/sys/class/infiniband_verbs";
inline constexpr std::string_view kDeviceFolder = "/dev/infiniband";

inline bool is_in_view(const char* path) {
  const auto is_under = [path](std::string_view folder) {
    return std::strncmp(path, folder.data(), folder.size()) == 0 &&
           (path[folder.size()] == '\0' || path[folder.size()] == '/');
  };
  return path != nullptr && (is_under(kClassFolder) || is_under(kVerbsClassFolder) || is_under(kDeviceFolder));
}

inline constexpr int kNoNode = -1;

struct ResolvedPath {
  int error = 0;
  int node = kNoNode;               // None if ".." has led out of the view.
  std::array<char, PATH_MAX> path;  // Absolute and canonical.
};

// `path` is in the view, or else relative to `folder`, which is a node.
void resolve_path(int folder, const char* path, ResolvedPath& place);

int node_of(const struct stat& status);  // As the kernel gave it for a descriptor.
int node_of(int descriptor);

int open_node(int node, int flags);
int stat_node(int node, struct stat& status);
int access_node(int node, int wanted);
dirent* next_entry(int folder, int descriptor);  // The descriptor's offset is the position in the listing.

}  // namespace verbena::sysfs
