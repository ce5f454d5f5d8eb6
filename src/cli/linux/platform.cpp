#include "cli/platform.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdlib>

#include "cli/linux/program.hpp"
#include "cli/linux/starter.hpp"
#include "cli/linux/supervisor.hpp"

namespace verbena::cli {

void set_variable(const std::string& name, const std::string& value) { setenv(name.c_str(), value.c_str(), 1); }

Status prepare_launch(const char* program, Parts parts, std::span<char*> arguments) {
  const ProgramTraits traits = inspect_program(program);
  if (traits.is_static || traits.gains_privileges) {
    fmt::print(stderr, "verbena: warning: {} {}, so it will not load Verbena's libraries\n", program,
               traits.is_static ? "is statically linked" : "is setuid, setgid or has file capabilities");
  }
  if (traits.is_go && !traits.is_static && parts.sockets) {
    fmt::print(stderr,
               "verbena: warning: {} is a Go program, which makes its own system calls, so its sockets stay on TCP\n",
               program);
  }
  if (parts.device) spawn_starter(arguments);
  return parts.checks ? supervise_findings() : Status{};
}

int launch(char** program) {
  execvp(program[0], program);
  return errno;
}

bool prints_to_terminal() { return isatty(STDOUT_FILENO) != 0; }

}  // namespace verbena::cli
