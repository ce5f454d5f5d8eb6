#include "device/xrc_targets.hpp"

#include "device/hazard_guard.hpp"

namespace verbena::device {
namespace {

void remove_holder(shm::QpRecord& record, std::uint32_t slot) {
  record.holders.erase(slot);
  if (!record.holders.empty()) return;
  update_status(record.status, [](shm::StateWord& status) { status = {.epoch = status.epoch + 1}; });
}

}  // namespace

void XrcTargets::hold(shm::QpRecord& record) {
  ++handles_[&record];
  record.holders.insert(process_.slot());
}

void XrcTargets::let_go(shm::QpRecord& record, std::uint32_t number) {
  if (--handles_[&record] != 0) return;
  handles_.erase(&record);
  remove_holder(record, process_.slot());
  if (shm::slot_of_number(number) != process_.slot()) return;
  const std::uint32_t index = shm::index_of_number(number);
  if (auto held = held_.extract(index)) unheld_.insert(std::move(held));
  release_if_ended(index);
}

void XrcTargets::collect(std::size_t most) {
  for (most = std::min(most, unheld_.size()); most != 0; --most) {
    const auto next = unheld_.upper_bound(last_collected_);
    last_collected_ = next != unheld_.end() ? *next : *unheld_.begin();
    release_if_ended(last_collected_);
  }
}

void XrcTargets::release_if_ended(std::uint32_t index) {
  if (process_.view().qps()[index].status.load().exists() ||
      has_hazard(process_, HazardFilter::to_queue(shm::QueueId::of_qp(index)))) {
    return;
  }
  if (unheld_.erase(index) != 0) queues_.release_qp(index);
}

void XrcTargets::on_process_death(std::uint32_t slot) {
  for (const auto* targets : {&held_, &unheld_}) {
    for (const std::uint32_t index : *targets) {
      shm::QpRecord& record = process_.view().qps()[index];
      if (record.holders.contains(slot)) remove_holder(record, slot);
    }
  }
  collect(unheld_.size());
}

}  // namespace verbena::device
