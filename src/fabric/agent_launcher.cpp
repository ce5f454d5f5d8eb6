#include "fabric/agent_launcher.hpp"

#include "config/identity.hpp"
#include "config/options.hpp"
#include "fabric/named_rendezvous.hpp"
#include "os/cancellation.hpp"
#include "os/process.hpp"

namespace verbena::fabric {
namespace {

constexpr auto kStartTimeout = std::chrono::seconds{30};

// The agent reports 0 once it listens, or EADDRINUSE if it gives way to another. One that reports nothing was killed.
// In all three cases the caller tries to connect again.
Status await_agent(const std::string& path, const os::Fd& source) {
  const auto status = os::await_start_status(source, kStartTimeout);
  if (!status) return Error{ETIMEDOUT, "the agent {} did not come up", std::string_view{path}};
  if (*status == 0 || *status == EADDRINUSE) return {};
  if (*status == ENOLCK) {
    return Error{*status, "the directory of --share is locked, but no agent listens there; was its socket removed?"};
  }
  return Error{*status, "the agent cannot start: {}: {}", ErrnoText{*status}, std::string_view{path}};
}

}  // namespace

std::vector<std::string> agent_command(const config::Settings& settings, const std::string& folder) {
  std::vector<std::string> command{folder + "/verbena-agent"};
  if (settings.is_networked()) {
    for (const char* variable :
         {config::variable_of("--address"), config::variable_of("--transport"), config::variable_of("--udp-port"),
          config::variable_of("--fault"), config::variable_of("--capture"), config::kTestingVariable}) {
      command.push_back(variable + ('=' + std::string{os::environment(variable)}));
    }
  }
  if (settings.is_shared()) command.push_back(config::variable_of("--share") + ('=' + settings.shared_directory));
  command.push_back(settings.fabric);
  return command;
}

std::string starter_key(std::string_view mark, const std::vector<std::string>& command) {
  std::string text{mark};
  for (const std::string& argument : std::span{command}.subspan(1)) text.append(1, '\0').append(argument);
  return std::to_string(config::hash_of(text));
}

Status spawn_agent(const std::vector<std::string>& command) {
  const os::NoCancellation no_cancellation;
  VERBENA_TRY_LET(status, os::start_detached(command));
  return await_agent(command[0], status);
}

Status launch_agent(const std::vector<std::string>& command) {
  const os::NoCancellation no_cancellation;
  const auto starter = os::connect_to(starter_name(starter_key(os::environment(kStarterVariable), command)));
  if (starter) return await_agent(command[0], *starter);
  return starter.error().code() == ESRCH ? spawn_agent(command) : starter.error();
}

}  // namespace verbena::fabric
