#include "check/findings.hpp"

#include <algorithm>

#include "report/report.hpp"

namespace verbena::check {
namespace {

bool is_verbenas(std::uintptr_t call) {
  const os::CodeOwner owner = os::owner_of_code(call);
  return owner != os::CodeOwner::program && owner != os::CodeOwner::library;
}

// Such as ibv_post_send, which is compiled into the program but is none of its code.
bool is_inline_wrapper(const Frame& frame) {
  constexpr std::array kHeaders{
      "/infiniband/verbs.h:", "/rdma/rdma_cma.h:", "/rdma/rdma_verbs.h:", "/include/verbena/"};
  return std::ranges::any_of(kHeaders,
                             [&](const char* header) { return frame.place.find(header) != frame.place.npos; });
}

// Of all its calls. One call of rdma_create_qp makes a QP and CQs, whose stacks differ only in what is not shown.
std::uint64_t hash_of(const os::CallStack& stack) {
  std::uint64_t hash = 0;
  for (const std::uintptr_t call : stack.calls()) hash = hash * 31 + call;
  return hash;
}

}  // namespace

void Findings::add(MessageName name, const Error& subject, const Error& reason, const os::CallStack& stack) {
  if (name.is_muted()) return;
  if (name.topic() == Topic::finding) fail_exit_status();
  report(name, subject, reason, lines_of(stack), hash_of(stack));
}

std::vector<std::string> Findings::lines_of(const os::CallStack& stack) {
  std::vector<std::string> lines;
  for (const std::uintptr_t call : stack.calls()) {
    const auto [known, is_new] = frames_.try_emplace(call);
    if (is_new && !is_verbenas(call)) known->second = symbolizer_.frames_at(call);
    for (const Frame& frame : known->second) {
      if (is_inline_wrapper(frame)) continue;
      lines.push_back(frame.function.empty() ? frame.place : frame.function + " at " + frame.place);
      if (frame.function == "main") return lines;
    }
  }
  return lines;
}

}  // namespace verbena::check
