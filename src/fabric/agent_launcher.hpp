#pragma once

#include <string>
#include <vector>

#include "base/result.hpp"
#include "fabric/settings.hpp"

namespace verbena::fabric {

// The agent writes an errno value to this descriptor: 0 once it listens, EADDRINUSE if it gives way to another.
inline constexpr int kAgentStatusFd = 3;

// The agent's program, which lies beside the file that this code was loaded from; the settings that concern it, as
// NAME=value; and the fabric's name.
std::vector<std::string> agent_command(const Settings& settings);

// Starts an agent and waits until it listens or has given way. The caller is left with no child, gets no SIGCHLD, and
// runs no fork handler.
Status launch_agent(const std::vector<std::string>& command);

}  // namespace verbena::fabric
