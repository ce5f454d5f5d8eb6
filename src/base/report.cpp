#include "base/report.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <new>

namespace verbena {
namespace {

constexpr unsigned kReportsOfOneRule = 10;

// Counts without a lock, so that it works in a forked child whatever the parent's threads were doing.
unsigned count_report(const char* rule) {
  struct Tally {
    std::atomic<const char*> rule;
    std::atomic<unsigned> count;
  };
  static std::array<Tally, 1021> tallies;
  const auto start = reinterpret_cast<std::uintptr_t>(rule);
  for (std::size_t probe = 0; probe < tallies.size(); ++probe) {
    Tally& tally = tallies[(start + probe) % tallies.size()];
    const char* holder = nullptr;
    if (!tally.rule.compare_exchange_strong(holder, rule) && holder != rule) continue;
    return tally.count.load() > kReportsOfOneRule ? kReportsOfOneRule + 1 : ++tally.count;
  }
  return 1;
}

// Raw system calls, because libc's are cancellation points.
void write_to_stderr(const std::string& line) {
  sigset_t broken_pipe, before, pending;
  sigemptyset(&broken_pipe);
  sigaddset(&broken_pipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &broken_pipe, &before);
  sigpending(&pending);
  const bool raised = syscall(SYS_write, STDERR_FILENO, line.data(), line.size()) < 0 && errno == EPIPE;
  if (raised && sigismember(&pending, SIGPIPE) == 0) {
    const timespec at_once{};
    syscall(SYS_rt_sigtimedwait, &broken_pipe, nullptr, &at_once, _NSIG / 8);
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

}  // namespace

void report(const Error& subject, const Error& reason) noexcept {
  const unsigned count = count_report(reason.rule());
  if (count > kReportsOfOneRule) return;
  const int saved_errno = errno;
  try {
    write_to_stderr("verbena: " + subject.text() + ": " + reason.text() +
                    (count == kReportsOfOneRule ? " (not reported again)\n" : "\n"));
  } catch (const std::bad_alloc&) {
    // The caller still gets its errno or status.
  }
  errno = saved_errno;
}

void report_refusal(const char* call, const Error& error) noexcept {
  const char* name = strerrorname_np(error.code());
  report(Error{0, "{} failed with {}", call, name != nullptr ? name : "an error"}, error);
}

}  // namespace verbena
