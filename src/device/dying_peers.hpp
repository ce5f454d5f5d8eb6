// The processes whose death has been announced, but which may still be using this one's memory. The agent relies on a
// futex that the kernel marks when one thread ends, while another may still be inside process_vm_writev. Only the
// service thread uses it.
#pragma once

#include <functional>
#include <vector>

#include "device/own_process.hpp"

namespace verbena::device {

class DyingPeers {
 public:
  Status start(const OwnProcess& self, std::function<void(shm::ProcessId)> on_gone);

  // Calls `on_gone` once the process can touch nothing any more, which is usually at once.
  void add(shm::ProcessId process);

 private:
  struct DyingPeer {
    shm::ProcessId process;
    os::Instant announced;
  };

  bool is_gone(const DyingPeer& peer, os::Instant now) const;
  void check_pending();

  const OwnProcess* self_ = nullptr;
  std::function<void(shm::ProcessId)> on_gone_;
  std::unique_ptr<os::Timer> timer_;
  std::vector<DyingPeer> pending_;  // Oldest first.
};

}  // namespace verbena::device
