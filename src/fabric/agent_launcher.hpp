#pragma once

#include <string>
#include <vector>

#include "base/result.hpp"
#include "config/settings.hpp"

namespace verbena::fabric {

// The agent writes an errno value to this descriptor: 0 once it listens, EADDRINUSE if it gives way to another.
inline constexpr int kAgentStatusFd = 3;

// `verbena run` marks its program, and so all descendants, with a random value that names their starter: a process
// that starts the agent for whoever connects to it, and answers with an errno value.
inline constexpr const char* kStarterVariable = "_VERBENA_STARTER";

// That of the file that this code was loaded from.
std::string own_folder();

// The agent's program, which lies in `folder`; the settings that concern it, as NAME=value; and the fabric's name.
std::vector<std::string> agent_command(const config::Settings& settings, const std::string& folder = own_folder());

// A starter takes no arguments, so it gives a sandboxed program no say in what is run. Its name includes them instead.
std::string starter_key(std::string_view mark, const std::vector<std::string>& command);

// Starts an agent and waits until it listens or has given way. The caller is left with no child, gets no SIGCHLD, and
// runs no fork handler.
Status spawn_agent(const std::vector<std::string>& command);

// Has this process's starter do that, if it has one for the command. A seccomp filter may kill a process that tries it.
Status launch_agent(const std::vector<std::string>& command);

}  // namespace verbena::fabric
