// The files that Linux would show for the devices under /sys/class and /dev.
#pragma once

#include <sys/types.h>

#include <functional>
#include <vector>

#include "base/result.hpp"

namespace verbena::sysfs {

struct Node {
  std::string path;
  mode_t mode = 0;
  dev_t device = 0;
  std::function<Result<std::string>()> read;  // A file's line, as it is at the time of the call.
};

// A folder comes before what it holds. Further devices only add to the end, so a node's index can identify it.
std::vector<Node> describe_devices();

}  // namespace verbena::sysfs
