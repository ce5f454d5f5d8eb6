#include "check/leaks.hpp"

namespace verbena::check {
namespace {

using device::ObjectKind;

// The RDMA CM's default PD and XRC domain are no leaks of the program's, which cannot free them.
bool is_kept_by_rdma_cm(ObjectKind kind, const os::CallStack& stack) {
  if (kind != ObjectKind::protection_domain && kind != ObjectKind::xrc_domain) return false;
  for (const std::uintptr_t call : stack.calls()) {
    if (const os::CodeOwner owner = os::owner_of_code(call); owner != os::CodeOwner::verbs)
      return owner == os::CodeOwner::rdma_cm;
  }
  return false;
}

}  // namespace

void Leaks::add(const device::Object& object) {
  const os::CallStack stack = os::CallStack::capture();
  if (!is_kept_by_rdma_cm(object.kind(), stack)) objects_[{object.kind(), object.serial()}] = {&object.owner(), stack};
}

void Leaks::warn(Findings& findings, const device::Context* closing) const {
  std::map<ObjectKind, std::vector<const os::CallStack*>> by_kind;
  for (const auto& [key, origin] : objects_) {
    if (closing == nullptr || origin.context == closing) by_kind[key.first].push_back(&origin.stack);
  }
  for (const auto& [kind, stacks] : by_kind) {
    findings.warn(Error{0, "{} {}(s) leaked at {}", stacks.size(), name_of(kind),
                        closing != nullptr ? "ibv_close_device" : "exit"},
                  Error{0, "the oldest {} that was not destroyed was made here:", name_of(kind)}, *stacks.front());
  }
}

}  // namespace verbena::check
