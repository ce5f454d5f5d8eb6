// Starts a fabric's agent. A seccomp filter may kill a program that runs another, so `verbena run` leaves a helper
// process, the starter, which starts the agent for whoever connects to it and answers with an errno value.
#pragma once

#include "config/settings.hpp"
#include "os/detached_process.hpp"

namespace verbena::fabric {

// `verbena run` sets this to a random mark, by which its program and all descendants find their starter.
inline constexpr const char* kStarterVariable = "_VERBENA_STARTER";

// The agent's program, which lies in `folder`; the settings that concern it, as NAME=value; and the fabric's name.
std::vector<std::string> agent_command(const config::Settings& settings, const std::string& folder = os::own_folder());

// A starter takes no arguments, so that a sandboxed program has no say in what is run. Instead its name depends on the
// agent's arguments, and a program that wants others finds no starter.
std::string starter_key(std::string_view mark, const std::vector<std::string>& command);

// Starts an agent, and waits until it listens or has given way to another.
Status spawn_agent(const std::vector<std::string>& command);

// Asks this process's starter to do that, if it has one for the command. Otherwise does it itself.
Status launch_agent(const std::vector<std::string>& command);

}  // namespace verbena::fabric
