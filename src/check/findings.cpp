#include "check/findings.hpp"

#include <unistd.h>

#include <atomic>
#include <cstdlib>

#include "check/symbols.hpp"
#include "os/cancellation.hpp"
#include "report/c_boundary.hpp"
#include "report/report_output.hpp"

namespace verbena::check {
namespace {

std::atomic<pid_t> process_with_findings;  // A forked child has none of its parent's.

// glibc lets a handler call exit again: the other handlers still run, and the last status counts.
void replace_status(int status, void* /*argument*/) {
  if ((status & 0xff) == 0 && process_with_findings.load() == getpid()) std::exit(kFindingsStatus);
}

void spoil_exit_status() {
  const pid_t self = getpid();
  if (process_with_findings.exchange(self) == self) return;
  on_exit(replace_status, nullptr);
  if (const char* file = secure_getenv(kFindingsVariable)) append_to_file(file, "!");
}

}  // namespace

void Findings::add(const Error& subject, const Error& reason, const CallStack& stack) {
  spoil_exit_status();
  report(Topic::finding, subject, reason, lines_of(stack));
}

void Findings::warn(const Error& subject, const Error& reason, const CallStack& stack) {
  report(Topic::warning, subject, reason, lines_of(stack));
}

std::vector<std::string> Findings::lines_of(const CallStack& stack) {
  const os::NoCancellation no_cancellation;
  std::vector<std::string> lines;
  for (const std::uintptr_t call : stack.calls()) {
    std::string& line = described_[call];
    if (line.empty()) line = describe_call(call);
    lines.push_back(line);
    if (line.starts_with("main at ")) break;
  }
  return lines;
}

}  // namespace verbena::check
