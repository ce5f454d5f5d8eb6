// The objects that the program has made and not destroyed.
#pragma once

#include <map>

#include "check/findings.hpp"
#include "device/object.hpp"

namespace verbena::check {

class Leaks {
 public:
  void add(const device::Object& object) {
    const os::CallStack stack = os::CallStack::capture();
    if (!is_kept_by_rdma_cm(object.kind(), stack))
      objects_[{object.kind(), object.serial()}] = {&object.owner(), stack};
  }

  void remove(const device::Object& object) { objects_.erase({object.kind(), object.serial()}); }

  // One warning for each kind of object that `closing` still has, or that any context has if it is null.
  void warn(Findings& findings, const device::Context* closing) const {
    std::map<ObjectKind, std::vector<const os::CallStack*>> by_kind;
    for (const auto& [key, origin] : objects_) {
      if (closing == nullptr || origin.context == closing) by_kind[key.first].push_back(&origin.stack);
    }
    for (const auto& [kind, stacks] : by_kind) {
      findings.add("leak",
                   Error{0, "{} {}(s) leaked at {}", stacks.size(), name_of(kind),
                         closing != nullptr ? "ibv_close_device" : "exit"},
                   Error{0, "the oldest {} that was not destroyed was made here:", name_of(kind)}, *stacks.front());
    }
  }

 private:
  using ObjectKind = device::ObjectKind;

  // The RDMA CM's default PD and XRC domain are no leaks of the program's, which cannot free them.
  static bool is_kept_by_rdma_cm(ObjectKind kind, const os::CallStack& stack) {
    if (kind != ObjectKind::protection_domain && kind != ObjectKind::xrc_domain) return false;
    for (const std::uintptr_t call : stack.calls()) {
      if (const os::CodeOwner owner = os::owner_of_code(call); owner != os::CodeOwner::verbs)
        return owner == os::CodeOwner::rdma_cm;
    }
    return false;
  }

  struct Origin {
    const device::Context* context;
    os::CallStack stack;
  };

  std::map<std::pair<ObjectKind, std::uint32_t>, Origin> objects_;
};

}  // namespace verbena::check
