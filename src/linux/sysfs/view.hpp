// The "view": the devices' files under /sys and /dev, served from memory so that nothing is left behind. An open
// file or folder of the view is a sealed memfd whose time stamp names its node, so it needs no table and survives dup,
// fork and exec. These functions throw nothing, are no cancellation points, and fail as libc does.
#pragma once

#include <dirent.h>
#include <sys/stat.h>

#include <array>
#include <climits>

#include "sysfs/linux/tree.hpp"

namespace verbena::sysfs {

inline constexpr int kNoNode = -1;

struct ResolvedPath {
  int error = 0;
  int node = kNoNode;               // None if ".." has led out of the view.
  int link = kNoNode;               // If the last name of the path is a link, which has been followed.
  std::array<char, PATH_MAX> path;  // Absolute and canonical.

  int node_or_link(bool follows) const { return follows || link == kNoNode ? node : link; }
};

// `path` is in the view, or else relative to `folder`, which is a node.
void resolve_path(int folder, const char* path, ResolvedPath& place);
// `path` starts from a real folder, which is a descriptor or AT_FDCWD.
void resolve_from_outside(int descriptor, const char* path, ResolvedPath& place);

int node_of(const struct stat& status);  // As the kernel gave it for a descriptor.
int node_of(int descriptor);             // Or AT_FDCWD.

// The kernel's working directory becomes a deleted folder with the node's time stamp.
int enter_node(int node);
int working_node();  // It makes no system call in a process that has never been in the view.

int open_node(int node, int flags);
int stat_node(int node, struct stat& status);
int access_node(int node, int wanted);
ssize_t read_link(int link, char* target, std::size_t size);
dirent* next_entry(int folder, int descriptor);  // The descriptor's offset is the position in the listing.

}  // namespace verbena::sysfs
