// Reports what the checker has found, with the call stack that it is about.
#pragma once

#include <unordered_map>

#include "base/error.hpp"
#include "check/symbolizer.hpp"
#include "os/call_stack.hpp"
#include "report/message_name.hpp"

namespace verbena::check {

class Findings {
 public:
  // A finding is a bug, so the process will not exit with status 0. A warning may be one, or works only here.
  void add(MessageName name, const Error& subject, const Error& reason, const os::CallStack& stack);

 private:
  std::vector<std::string> lines_of(const os::CallStack& stack);

  Symbolizer symbolizer_;
  std::unordered_map<std::uintptr_t, std::vector<Frame>> frames_;  // By address. None for Verbena's own code.
};

// Makes this process, and the `verbena run --check` that it runs under, exit with kFindingsStatus in place of 0.
void fail_exit_status();

}  // namespace verbena::check
