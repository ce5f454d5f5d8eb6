#pragma once

#include <functional>
#include <vector>

#include "fabric/outbox.hpp"

namespace verbena::agent {

// The file with the outboxes of a fabric's processes. Each of them holds it open, so what a process has left unsent
// outlasts both the process and the agent. There are several files if an agent had to make one while all who held the
// last were stopped.
class Outboxes {
 public:
  // Takes a file that a process has declared. Returns whether it is new to this agent.
  bool adopt(os::Fd file);

  // Returns the file in which `process` now has the outbox of its slot. Empty a dead holder's first.
  Result<int> grant(fabric::ProcessId process);

  using Lives = std::function<bool(fabric::ProcessId)>;
  // Hands over what the slot's dead holders have left, and returns them.
  std::vector<fabric::ProcessId> empty(std::uint32_t slot, const Lives& lives, const fabric::Outbox::Reader& each);

 private:
  std::vector<os::Fd> files_;
};

}  // namespace verbena::agent
