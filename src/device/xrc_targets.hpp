#pragma once

#include <map>
#include <set>

#include "device/records.hpp"

namespace verbena::device {

class Device;

// An XRC target QP belongs to its domain: it lasts while any process has it open, in the tables of the one that made
// it. All methods need Device::lock_registries.
class XrcTargets {
 public:
  void note_created(std::uint32_t index) { created_.insert(index); }

  // For each handle that this process makes and destroys. The last one in the fabric ends the QP.
  void hold(Device& device, QpRecord& record);
  void let_go(Device& device, QpRecord& record);

  // Frees the numbers of this process's targets that have ended.
  void collect(Device& device);
  void on_process_death(Device& device, std::uint32_t slot);

 private:
  std::set<std::uint32_t> created_;
  std::map<const QpRecord*, std::uint32_t> handles_;
};

}  // namespace verbena::device
