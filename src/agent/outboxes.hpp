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

  // Returns the file in which `process` now has the outbox of its slot. Take a dead holder's remains first.
  Result<int> grant(shm::ProcessId process);

  struct Remains {
    shm::ProcessId owner;
    std::vector<fabric::ManagementDatagram> queue;
    std::vector<fabric::ManagementDatagram> teardown_messages;
  };
  // What those holders of the slot have left. Their farewells stay, for another agent, until erase().
  std::vector<Remains> take_remains(std::uint32_t slot, const std::function<bool(shm::ProcessId)>& is_wanted);
  void erase(shm::ProcessId owner);

 private:
  std::vector<os::Fd> files_;
};

}  // namespace verbena::agent
