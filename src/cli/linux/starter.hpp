#pragma once

#include <span>

namespace verbena::cli {

// Leaves a sleeping process, the starter, that starts the fabric's agent whenever this process or a descendant asks
// for one. They then need not run a program themselves, which their seccomp filter may forbid. The starter holds
// nothing of the fabric, is no child that wait() reports, and ends after the last of them. If it cannot be made, they
// start the agent themselves. `arguments` are those of main.
void spawn_starter(std::span<char*> arguments);

}  // namespace verbena::cli
