// Under --check the command stays as the program's parent, so that findings show in the exit status even if a script
// ignores the status of the process that made them.
#pragma once

#include "base/result.hpp"

namespace verbena::cli {

// Returns only in the child, which is to become the program. The parent passes signals on, and ends as the child does.
Status supervise_findings();

}  // namespace verbena::cli
