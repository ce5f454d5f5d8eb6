#include <atomic>
#include <cstdlib>

#include "check/findings.hpp"
#include "os/process.hpp"
#include "report/report_output.hpp"

namespace verbena::check {
namespace {

std::atomic<os::Pid> process_with_findings;  // A pid and not a flag, since a forked child has none of its parent's.

// glibc lets a handler call exit again: the other handlers still run, and the last status counts.
void replace_status(int status, void* /*argument*/) {
  if ((status & 0xff) == 0 && process_with_findings.load() == os::process_id()) std::exit(kFindingsStatus);
}

}  // namespace

void fail_exit_status() {
  const os::Pid self = os::process_id();
  if (process_with_findings.exchange(self) == self) return;
  on_exit(replace_status, nullptr);
  if (const std::string_view file = os::environment(kFindingsVariable); !file.empty()) append_to_file(file.data(), "!");
}

}  // namespace verbena::check
