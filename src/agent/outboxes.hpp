// Sends what dead processes have left in their outboxes (shm/outbox.hpp). Every process holds the outbox file open, so
// it outlasts the agent. There are several files if an agent had to make one while all holders of the last were
// stopped.
#pragma once

#include "agent/recovery.hpp"
#include "agent/teardown_retries.hpp"

namespace verbena::agent {

class Outboxes {
 public:
  using Send = std::function<void(const ManagementDatagram&)>;

  Outboxes(Recovery& recovery, Send send) : recovery_(recovery), send_(std::move(send)) {}
  Status open(os::EventLoop& loop);

  // Returns the file in which the process now has the outbox of its slot. EBUSY if it should take another slot.
  Result<int> grant(shm::ProcessId process, std::size_t members);
  void adopt(os::Fd file);  // One that a process has replayed.
  void flush_adopted();     // Flushes every slot, if a file has been adopted since the last call.

  // Sends what the slot's dead holders have left, and announces their deaths, except that of `announced`.
  void flush(std::uint32_t slot, shm::ProcessId announced = {});
  void on_datagram(std::uint32_t slot, const ManagementDatagram& datagram) { retries_.on_datagram(slot, datagram); }

 private:
  void repeat_teardown_messages();

  Recovery& recovery_;
  const Send send_;
  std::vector<os::Fd> files_;
  bool has_adopted_ = false;
  TeardownRetries retries_;
  std::unique_ptr<os::Timer> retry_timer_;
};

}  // namespace verbena::agent
