// A real folder that a process can work in, and that leaves nothing behind.
#pragma once

#include "base/result.hpp"
#include "os/fd.hpp"

namespace verbena::sysfs {

// It lies in other deleted folders: `depth` of them in all.
Result<os::Fd> make_deleted_folder(std::ptrdiff_t depth);

}  // namespace verbena::sysfs
