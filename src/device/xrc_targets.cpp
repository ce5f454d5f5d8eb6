#include "device/xrc_targets.hpp"

#include "device/device.hpp"

namespace verbena::device {
namespace {

void remove_holder(QpRecord& record, std::uint32_t slot) {
  record.holders.erase(slot);
  if (!record.holders.empty()) return;
  update_status(record.status, [](QueueStatus& status) { status = {.epoch = status.epoch + 1}; });
}

}  // namespace

void XrcTargets::hold(Device& device, QpRecord& record) {
  ++handles_[&record];
  record.holders.insert(device.slot());
}

void XrcTargets::let_go(Device& device, QpRecord& record) {
  if (--handles_[&record] != 0) return;
  handles_.erase(&record);
  remove_holder(record, device.slot());
  collect(device);
}

void XrcTargets::collect(Device& device) {
  std::erase_if(created_, [&](std::uint32_t index) {
    const bool ended = !device.view().qps()[index].status.load().exists() &&
                       !is_visited(device.tables(), VisitFilter::to_queue(QueueId::of_qp(index)));
    if (ended) device.release_qp(index);
    return ended;
  });
}

void XrcTargets::on_process_death(Device& device, std::uint32_t slot) {
  for (const std::uint32_t index : created_) {
    QpRecord& record = device.view().qps()[index];
    if (record.holders.contains(slot)) remove_holder(record, slot);
  }
  collect(device);
}

}  // namespace verbena::device
