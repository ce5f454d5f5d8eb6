#include "cli/linux/starter.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <fstream>
#include <sstream>

#include "cli/platform.hpp"
#include "fabric/agent_launcher.hpp"
#include "fabric/named_rendezvous.hpp"
#include "os/linux/newer_headers.hpp"
#include "os/linux/proc_file.hpp"
#include "os/process.hpp"
#include "os/random.hpp"

namespace verbena::cli {
namespace {

constexpr const char* kStarterTitle = "verbena-starter";
constexpr int kListeningFd = 3;
constexpr int kMillisecondsBeforeSearch = 50;
constexpr int kMillisecondsBetweenChecks = 1000;

// In clock ticks since boot, or 0 if the process has gone.
std::uint64_t start_time_of(const std::filesystem::path& process) {
  constexpr int kFieldsAfterName = 19;
  std::string text;
  std::getline(std::ifstream{process / "stat"}, text, '\0');
  std::istringstream fields{text.substr(text.rfind(')') + 1)};
  for (int field = 0; field < kFieldsAfterName; ++field) fields >> text;
  std::uint64_t ticks = 0;
  fields >> ticks;
  return ticks;
}

bool has_in_environment(const std::filesystem::path& process, const std::string& assignment) {
  std::ifstream environment{process / "environ"};
  for (std::string entry; std::getline(environment, entry, '\0');) {
    if (entry == assignment) return true;
  }
  return false;
}

// A process that is no older than this one and was started with `assignment`, NAME=value, in its environment. That
// still identifies a descendant that has become a daemon and so has another parent.
std::optional<pid_t> find_descendant(const std::string& assignment) {
  const std::uint64_t own_start = start_time_of("/proc/self");
  std::error_code error;
  for (std::filesystem::directory_iterator entry{"/proc", error}, end; entry != end; entry.increment(error)) {
    pid_t pid = 0;
    if (!parse_number(entry->path().filename().native(), pid) || start_time_of(*entry) < own_start) continue;
    if (has_in_environment(*entry, assignment)) return pid;
  }
  return std::nullopt;
}

// Answers one request, if it comes in time. Returns false once `process`, a pidfd or -1, has ended.
bool answer_request(const std::vector<std::string>& command, int process, int milliseconds) {
  std::array<pollfd, 2> watched{{{kListeningFd, POLLIN}, {process, POLLIN}}};
  poll(watched.data(), watched.size(), milliseconds);
  const os::Fd client{watched[0].revents != 0 ? accept4(kListeningFd, nullptr, nullptr, SOCK_CLOEXEC) : -1};
  if (client && os::is_own_user(client.get())) {
    const Status started = fabric::spawn_agent(command);
    const int status = started ? 0 : started.error().code();
    send(client.get(), &status, sizeof status, MSG_NOSIGNAL);
  }
  return watched[1].revents == 0;
}

void serve_while_alive(const std::vector<std::string>& command, pid_t pid) {
  const os::Fd process{static_cast<int>(syscall(SYS_pidfd_open, pid, 0))};
  if (process) {
    while (answer_request(command, process.get(), -1)) {
    }
  } else {
    while (kill(pid, 0) == 0 || errno == EPERM) answer_request(command, -1, kMillisecondsBetweenChecks);
  }
}

void serve_program(const std::vector<std::string>& command, pid_t program, const std::string& token) {
  serve_while_alive(command, program);
  // A process shows no environment in the middle of an exec, so one search is not enough.
  for (int failed_searches = 0; failed_searches < 2; ++failed_searches) {
    answer_request(command, -1, kMillisecondsBeforeSearch);
    if (const auto descendant = find_descendant(token)) {
      serve_while_alive(command, *descendant);
      failed_searches = -1;
    }
  }
}

// The starter must not hold the program's pipes open, get its terminal's signals, or match `pgrep -f` for its name.
void detach_from_program(int listening, std::span<char*> arguments) {
  setsid();
  dup2(listening, kListeningFd);
  os::close_from(kListeningFd + 1);
  for (const int standard : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    close(standard);
    if (open("/dev/null", O_RDWR) < 0) open("/", O_PATH);
  }
  const std::size_t room = arguments.back() + std::strlen(arguments.back()) - arguments.front();
  std::strncpy(arguments.front(), kStarterTitle, room);
  prctl(PR_SET_NAME, kStarterTitle);
  // Otherwise the starters of nested commands would take each other for descendants, and never exit.
  if (char* token = std::getenv(fabric::kStarterVariable)) *token = '\0';
}

// The agent resolves these against the folder that it is started in.
bool has_relative_path(const config::Settings& settings) {
  const auto is_relative = [](const std::string& path) { return !path.empty() && !path.starts_with('/'); };
  return is_relative(settings.shared_directory) || is_relative(settings.wire_options.capture) ||
         is_relative(settings.wire_options.counters);
}

bool adopts_orphans() {
  int is_subreaper = 0;
  prctl(PR_GET_CHILD_SUBREAPER, &is_subreaper);
  return getpid() == 1 || is_subreaper != 0;
}

// After unshare(CLONE_NEWPID) the starter would be the new namespace's init, and the namespace would end with it.
bool has_unshared_pids() {
  return os::namespace_inode("/proc/self/ns/pid") != os::namespace_inode("/proc/self/ns/pid_for_children") &&
         faccessat(AT_FDCWD, "/proc/self/ns/pid_for_children", F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

// The child sends no SIGCHLD, and wait() ignores it.
pid_t fork_without_sigchld() { return static_cast<pid_t>(syscall(SYS_clone, 0, 0, 0, 0, 0)); }

}  // namespace

void spawn_starter(std::span<char*> arguments) {
  const auto settings = config::Settings::from_environment();
  const auto folder = library_folder();
  if (!settings || !folder || has_unshared_pids()) return;
  std::string token{os::environment(fabric::kStarterVariable)};
  if (token.empty()) token = fmt::format("{:016x}", os::random_bits());
  const std::vector<std::string> command = fabric::agent_command(*settings, *folder);
  // The name is taken if an outer `verbena run` has left a starter for the same settings.
  const auto listening = fabric::claim_starter_name(fabric::starter_key(token, command));
  if (!listening) return;

  const pid_t program = getpid();
  const bool stays_a_child = adopts_orphans();  // An orphan would be adopted as a child that wait() reports.
  const pid_t child = fork_without_sigchld();
  if (child == 0) {
    if (!stays_a_child && fork() != 0) _exit(EXIT_SUCCESS);
    detach_from_program(listening->get(), arguments);
    if (!has_relative_path(*settings)) std::ignore = chdir("/");
    serve_program(command, program, fmt::format("{}={}", fabric::kStarterVariable, token));
    _exit(EXIT_SUCCESS);
  }
  if (child < 0) return;
  if (!stays_a_child) TEMP_FAILURE_RETRY(waitpid(child, nullptr, __WALL));
  setenv(fabric::kStarterVariable, token.c_str(), 1);
}

}  // namespace verbena::cli
