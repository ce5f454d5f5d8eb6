// The agent owns what a kernel would: ports, the routing of CM messages, and each process's memory descriptors. The
// first process of a fabric has it started, and it leaves after the last.
#include <fcntl.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <climits>
#include <csignal>
#include <cstdio>
#include <cstring>

#include "agent/server.hpp"
#include "config/options.hpp"
#include "os/detached_process.hpp"
#include "os/linux/proc_file.hpp"

namespace verbena::agent {
namespace {

using os::kStartStatusFd;

// Inherited descriptors would keep the program's pipes from ending and its file systems from being unmounted.
void drop_inherited_files() {
  os::close_from(kStartStatusFd + 1);
  for (const int standard : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    close(standard);
    if (open("/dev/null", O_RDWR) < 0) open("/", O_PATH);
  }
}

void reset_signals() {
  for (int number = 1; number < NSIG; ++number) signal(number, number == SIGPIPE ? SIG_IGN : SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
}

// It serves the whole fabric, so one program's descriptor limit and choice of processors do not suit it.
void raise_limits() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  cpu_set_t all;
  std::memset(&all, 0xff, sizeof all);
  sched_setaffinity(0, sizeof all, &all);
}

// From the arguments of fabric::agent_command.
Result<config::Settings> read_settings(std::span<char*> arguments) {
  for (char* assignment : arguments.first(arguments.size() - 1)) putenv(assignment);
  setenv(config::variable_of("--fabric"), arguments.back(), 1);
  VERBENA_TRY_LET(settings, config::Settings::from_environment());
  std::array<char, PATH_MAX> folder{};
  for (std::string* path :
       {&settings.shared_directory, &settings.wire_options.capture, &settings.wire_options.counters}) {
    if (path->empty() || path->starts_with('/') || getcwd(folder.data(), folder.size()) == nullptr) continue;
    *path = folder.data() + ('/' + *path);
  }
  return std::move(settings);
}

Result<std::unique_ptr<Server>> start(std::span<char*> arguments) {
  VERBENA_TRY_LET(settings, read_settings(arguments));
  std::ignore = chdir("/");
  return Server::create(settings);
}

int run(std::span<char*> arguments) {
  drop_inherited_files();
  reset_signals();
  raise_limits();
  const auto server = start(arguments);
  const int status = server ? 0 : server.error().code();
  std::ignore = write(kStartStatusFd, &status, sizeof status);
  close(kStartStatusFd);
  if (server) (*server)->run();
  return server ? 0 : 1;
}

}  // namespace
}  // namespace verbena::agent

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): the processes start another agent.
  struct stat status_pipe {};
  if (argc < 2 || fstat(verbena::os::kStartStatusFd, &status_pipe) != 0 || !S_ISFIFO(status_pipe.st_mode)) {
    std::fputs("verbena-agent is started by the programs that need it. See verbena --help.\n", stderr);
    return 2;
  }
  return verbena::agent::run({argv + 1, argv + argc});
}
