#include "cli/linux/supervisor.hpp"

#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "os/linux/descriptors.hpp"
#include "report/report.hpp"

namespace verbena::cli {
namespace {

// What the terminal sends reaches the child by itself, as both are in one process group.
int relay_signals_until_end(pid_t child, const sigset_t& relayed) {
  for (;;) {
    siginfo_t signal{};
    if (sigwaitinfo(&relayed, &signal) > 0 && signal.si_signo != SIGCHLD && signal.si_code <= 0)
      kill(child, signal.si_signo);
    if (int status = 0; waitpid(child, &status, WNOHANG) == child) return status;
  }
}

[[noreturn]] void die_of(int number) {
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  std::signal(number, SIG_DFL);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, number);
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  raise(number);
  _exit(128 + number);
}

}  // namespace

Status supervise_findings() {
  VERBENA_TRY_LET(findings, os::adopt_fd(memfd_create("verbena-findings", MFD_CLOEXEC), "memfd_create"));
  const pid_t parent = getpid();
  setenv(kFindingsVariable, fmt::format("/proc/{}/fd/{}", parent, findings.get()).c_str(), 1);
  sigset_t relayed, before;
  sigfillset(&relayed);
  // These must stop the parent too, or the shell would not see the job stop.
  for (const int stopping : {SIGTSTP, SIGTTIN, SIGTTOU}) sigdelset(&relayed, stopping);
  sigprocmask(SIG_BLOCK, &relayed, &before);
  const auto on_child = std::signal(SIGCHLD, SIG_DFL);  // If it were ignored there would be no status.

  const pid_t child = fork();
  if (child <= 0) {
    if (child < 0) return Error::from_errno("fork");
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(EXIT_FAILURE);
    std::signal(SIGCHLD, on_child);
    sigprocmask(SIG_SETMASK, &before, nullptr);
    return {};
  }
  close(STDIN_FILENO);  // The other end of a pipe must see it close when the program closes its copy.
  close(STDOUT_FILENO);
  const int status = relay_signals_until_end(child, relayed);
  if (WIFSIGNALED(status)) die_of(WTERMSIG(status));
  const bool has_findings = lseek(findings.get(), 0, SEEK_END) > 0;
  _exit(WEXITSTATUS(status) == 0 && has_findings ? kFindingsStatus : WEXITSTATUS(status));
}

}  // namespace verbena::cli
