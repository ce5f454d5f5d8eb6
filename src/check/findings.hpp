#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "base/error.hpp"
#include "os/call_stack.hpp"

namespace verbena::check {

// Reports what the checker has found, with the call stack that it is about.
class Findings {
 public:
  // A bug. The process will not exit with status 0.
  void add(const Error& subject, const Error& reason, const CallStack& stack);
  // A risk.
  void warn(const Error& subject, const Error& reason, const CallStack& stack);

 private:
  std::vector<std::string> lines_of(const CallStack& stack);

  std::unordered_map<std::uintptr_t, std::string> described_;
};

}  // namespace verbena::check
