// The starter: a sleeping process that starts the fabric's agent whenever the program or a descendant asks for one.
// They then need not call exec themselves, which their seccomp filter may forbid. The starter holds nothing of the
// fabric, is not a child that wait() reports, and exits after the last of them.
#pragma once

#include <span>

namespace verbena::cli {

// If this fails, programs start the agent themselves. `arguments` are those of main.
void spawn_starter(std::span<char*> arguments);

}  // namespace verbena::cli
