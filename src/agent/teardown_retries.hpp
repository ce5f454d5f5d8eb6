// Decides when to repeat the teardown messages of dead processes. One that is lost, on a wire or with an agent, would
// leave its peer connected for ever. So they are repeated at doubling intervals, a DREQ until its DREP comes. No I/O.
#pragma once

#include <map>
#include <vector>

#include "agent/protocol.hpp"

namespace verbena::agent {

class TeardownRetries {
 public:
  static constexpr std::chrono::milliseconds kFirstInterval{500};
  static constexpr unsigned kRepeats = 7;  // About a minute, as long as the RDMA CM repeats a message.

  bool contains(shm::ProcessId process) const;
  // Of the processes here, how many died no earlier than the last holder of `slot`. Empty if that one is not here.
  std::optional<std::size_t> deaths_since(std::uint32_t slot) const;
  void open(shm::ProcessId process, os::Instant died, std::span<const ManagementDatagram> teardown_messages,
            os::Instant now);
  void on_datagram(std::uint32_t slot, const ManagementDatagram& datagram);  // One that is for that slot.

  struct Due {
    std::vector<ManagementDatagram> repeats;
    std::vector<shm::ProcessId> finished;
  };
  Due take_due(os::Instant now);
  std::optional<os::Instant> deadline() const;

 private:
  struct Entry {
    shm::ProcessId process;
    os::Instant died;
    os::Instant deadline;
    unsigned repeats = 0;
    std::map<std::uint32_t, ManagementDatagram> unanswered;  // By the dead process's communication id.
  };

  std::multimap<std::uint32_t, Entry> retries_;  // By slot.
};

}  // namespace verbena::agent
