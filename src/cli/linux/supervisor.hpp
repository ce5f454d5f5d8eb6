#pragma once

#include "base/result.hpp"

namespace verbena::cli {

// For --check, whose findings must show in the exit status even if a script drops that of the process which made them.
// It returns only in a child, which is to become the program. The parent passes signals on and ends as that does.
Status supervise_findings();

}  // namespace verbena::cli
