// `verbena sysfs`: the devices' files in a real folder, for programs that do not go through libc.
#pragma once

#include <filesystem>

#include "base/result.hpp"

namespace verbena::cli {

// `root` takes the place of /sys. With `watches` the files are kept up to date, and only a failure returns.
Status write_sysfs(const std::filesystem::path& root, bool watches);

}  // namespace verbena::cli
