// The objects that the program has made and not destroyed.
#pragma once

#include <map>

#include "check/findings.hpp"
#include "device/object.hpp"

namespace verbena::check {

class Leaks {
 public:
  void add(const device::Object& object);
  void remove(const device::Object& object) { objects_.erase({object.kind(), object.serial()}); }

  // One warning for each kind of object that `closing` still has, or that any context has if it is null.
  void warn(Findings& findings, const device::Context* closing) const;

 private:
  struct Origin {
    const device::Context* context;
    os::CallStack stack;
  };

  std::map<std::pair<device::ObjectKind, std::uint32_t>, Origin> objects_;
};

}  // namespace verbena::check
