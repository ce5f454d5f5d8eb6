#include "agent/traffic_meter.hpp"

#include "shm/inspector.hpp"

namespace verbena::agent {
namespace {

// A tool reads dozens of counters in a row, and each reading visits every QP. A slow one is therefore used for a while.
constexpr std::chrono::milliseconds kSlowReading{5};
constexpr int kLifeOfSlowReading = 10;  // As a multiple of the time that it took.

void add_counters(const Member& member, shm::Traffic& total) {
  if (auto file = os::duplicate(member.process_file())) shm::Inspector{std::move(*file)}.add_counters_to(total);
}

}  // namespace

const shm::Traffic& TrafficMeter::total() {
  const os::Instant began = os::Clock::now();
  if (began < next_reading_) return total_;
  shm::Traffic reading = of_the_dead_;
  for (const auto& [slot, member] : members_.by_slot) add_counters(*member, reading);
  total_ = greater_of_each(total_, reading);
  if (const auto took = os::Clock::now() - began; took > kSlowReading)
    next_reading_ = began + kLifeOfSlowReading * took;
  return total_;
}

void TrafficMeter::on_death(const Member& member) {
  add_counters(member, of_the_dead_);
  next_reading_ = {};
}

}  // namespace verbena::agent
