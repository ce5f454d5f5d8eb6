#include "fabric/agent_launcher.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <csignal>
#include <cstdlib>
#include <system_error>

#include "config/identity.hpp"
#include "fabric/rendezvous.hpp"
#include "os/cancellation.hpp"
#include "os/descriptor_keeper.hpp"
#include "os/fd.hpp"
#include "os/linux/signals.hpp"
#include "os/mapping.hpp"
#include "report/c_boundary.hpp"

// glibc's other name for clone. ThreadSanitizer takes the usual one for a fork, which this is not.
extern "C" int __clone(int (*function)(void*), void* stack, int flags, void* argument, ...);

namespace verbena::fabric {
namespace {

constexpr std::size_t kStackSize = 64 * 1024;
constexpr int kStartTimeoutMilliseconds = 30'000;

struct Launch {
  const char* const* arguments;
  int status_pipe;
  std::byte* inner_stack_top;
  bool is_under_valgrind;
};

// These two run in processes that borrow the caller's memory, so they make only raw system calls.
#define VERBENA_BORROWED_MEMORY __attribute__((no_sanitize("address", "thread", "undefined")))

VERBENA_BORROWED_MEMORY int report_errno(int status_pipe) {
  syscall(SYS_write, status_pipe, &errno, sizeof errno);
  return 1;
}

VERBENA_BORROWED_MEMORY int become_agent(void* argument) {
  const auto* launch = static_cast<const Launch*>(argument);
  const char* no_variables = nullptr;
  syscall(SYS_setsid);
  syscall(SYS_dup3, launch->status_pipe, kAgentStatusFd, 0);
  syscall(SYS_fcntl, kAgentStatusFd, F_SETFD, 0);
  syscall(SYS_execve, launch->arguments[0], launch->arguments, &no_variables);
  return report_errno(launch->status_pipe);
}

// valgrind makes a copy of the program where it is asked to share memory. At an exit, or a kill that it sees coming,
// it would flush that copy's streams and report its leaks.
VERBENA_BORROWED_MEMORY void end_unnoticed_by_valgrind() {
  static constexpr std::array<int, sizeof(siginfo_t) / sizeof(int)> kInformation{};
  syscall(SYS_rt_sigqueueinfo, syscall(SYS_getpid), SIGKILL, &kInformation);
}

// Ends at once and leaves the agent an orphan. It does not exec, and so it can end without a signal to its parent.
VERBENA_BORROWED_MEMORY int start_orphan(void* argument) {
  const auto* launch = static_cast<const Launch*>(argument);
  if (__clone(become_agent, launch->inner_stack_top, CLONE_VM | CLONE_VFORK | SIGCHLD, argument) < 0) {
    report_errno(launch->status_pipe);
  }
  if (launch->is_under_valgrind) end_unnoticed_by_valgrind();
  return 0;
}

Status spawn(const std::vector<std::string>& command, const os::Fd& status_pipe) {
  VERBENA_TRY_LET(stacks, os::Mapping::anonymous(2 * kStackSize));
  std::vector<const char*> arguments(command.size() + 1);
  std::ranges::transform(command, arguments.begin(), [](const std::string& word) { return word.c_str(); });
  Launch launch{arguments.data(), status_pipe.get(), stacks.data() + kStackSize, is_under_valgrind()};
  const os::SignalsBlocked blocked{os::SignalsBlocked::Kind::all};
  const HiddenFromSwitch hidden;
  const pid_t child = __clone(start_orphan, stacks.data() + stacks.size(), CLONE_VM | CLONE_VFORK, &launch);
  if (child < 0) return Error::from_errno("clone, to start the agent,");
  waitpid(child, nullptr, __WALL);
  return {};
}

Status await_status(const std::string& path, const os::Fd& status_pipe) {
  pollfd readable{.fd = status_pipe.get(), .events = POLLIN};
  int status = 0;
  if (TEMP_FAILURE_RETRY(poll(&readable, 1, kStartTimeoutMilliseconds)) != 1) {
    return Error{ETIMEDOUT, "the agent {} did not come up", std::string_view{path}};
  }
  // An agent that ends without a word was killed, and the caller tries again as for one that gave way.
  if (read(status_pipe.get(), &status, sizeof status) <= 0 || status == 0 || status == EADDRINUSE) return {};
  const std::string detail = std::generic_category().message(status) + ": " + path;
  return Error{status, "the agent cannot start: {}", std::string_view{detail}};
}

}  // namespace

std::string own_folder() {
  Dl_info loaded{.dli_fname = ""};
  dladdr(reinterpret_cast<void*>(&await_status), &loaded);
  std::array<char, PATH_MAX> resolved{};
  const std::string file = realpath(loaded.dli_fname, resolved.data()) != nullptr ? resolved.data() : loaded.dli_fname;
  const std::size_t slash = file.rfind('/');
  return slash == std::string::npos ? "." : file.substr(0, slash);
}

std::vector<std::string> agent_command(const config::Settings& settings, const std::string& folder) {
  std::vector<std::string> command{folder + "/verbena-agent"};
  if (settings.is_networked()) {
    for (const char* variable : {config::kAddressVariable, config::kTransportVariable, config::kUdpPortVariable,
                                 config::kFaultVariable, config::kCaptureVariable, config::kInstrumentsVariable}) {
      command.push_back(variable + ('=' + std::string{config::value_of(variable)}));
    }
  }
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
  os::Fd reading, writing;
  {
    const Opening opening;
    std::array<int, 2> ends{-1, -1};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) return Error::from_errno("pipe2");
    reading.reset(opening.keep(ends[0]));
    writing.reset(opening.keep(ends[1]));
  }
  if (!reading || !writing) return Error{EMFILE, "the process has no descriptors to spare for starting the agent"};
  VERBENA_TRY(spawn(command, writing));
  writing.reset();
  return await_status(command[0], reading);
}

Status launch_agent(const std::vector<std::string>& command) {
  const os::NoCancellation no_cancellation;
  const auto starter = connect_to_starter(starter_key(config::value_of(kStarterVariable), command));
  if (starter) return await_status(command[0], *starter);
  return starter.error().code() == ESRCH ? spawn_agent(command) : starter.error();
}

}  // namespace verbena::fabric
