#pragma once

namespace verbena::config {

// Names each VERBENA_* variable of the environment that means nothing, with the nearest one that does. It is only a
// warning: a user's scripts may have variables of their own with that prefix.
void warn_of_unknown_variables();

}  // namespace verbena::config
