#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

namespace verbena::cli {

// A process that is no older than this one and was started with `assignment`, NAME=value, in its environment. Unlike
// its parent, that stays the same when it becomes a daemon.
std::optional<pid_t> find_descendant(const std::string& assignment);

}  // namespace verbena::cli
