// The lifetime of XRC target QPs. One belongs to its domain: it lasts while any process has it open, in the tables of
// the process that made it. All methods need the QueueRegistry's lock.
#pragma once

#include <map>
#include <set>

#include "device/queue_registry.hpp"

namespace verbena::device {

class XrcTargets {
 public:
  XrcTargets(const OwnProcess& process, QueueRegistry& queues) : process_(process), queues_(queues) {}

  void note_created(std::uint32_t index) { held_.insert(index); }

  // Called for each handle that this process makes and destroys. The last handle in the fabric ends the QP.
  void hold(shm::QpRecord& record);
  void let_go(shm::QpRecord& record, std::uint32_t number);

  // Frees the numbers of this process's targets that have ended. There is no notice when another process ends one, so
  // each call checks a few more of those that this process has closed.
  void collect(std::size_t most);
  void on_process_death(std::uint32_t slot);

 private:
  void release_if_ended(std::uint32_t index);

  const OwnProcess& process_;
  QueueRegistry& queues_;
  // This process's targets, before and after it has first closed all its handles of them.
  std::set<std::uint32_t> held_;
  std::set<std::uint32_t> unheld_;
  std::uint32_t last_collected_ = 0;
  std::map<const shm::QpRecord*, std::uint32_t> handles_;
};

}  // namespace verbena::device
