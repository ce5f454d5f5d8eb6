// Processes and their agent share memory and messages only if they have the same version of both. Nobody has to
// remember to raise it: the build derives it from the code of this folder's headers and of the agent's messages.
#pragma once

#include <cstdint>

namespace verbena::shm {

std::uint32_t layout_version();

}  // namespace verbena::shm
