#include "device/hazard_guard.hpp"

#include <algorithm>

#include "os/backoff.hpp"
#include "report/report.hpp"

namespace verbena::device {
namespace {

constexpr std::uint32_t field(std::uint64_t word, unsigned from, unsigned to) {
  return static_cast<std::uint32_t>((word >> from) & ((std::uint64_t{1} << (to - from)) - 1));
}
static_assert(shm::QueueId::none().value < 1U << (HazardGuard::kKeyShift - HazardGuard::kQueueShift));
static_assert(kAnyLkey < 1U << (HazardGuard::kCountShift - HazardGuard::kKeyShift));

void for_each_hazard(shm::Tables& tables, HazardFilter filter, auto on_hazard) {
  full_fence();
  tables.accessor_slots.for_each([&](std::uint32_t slot) {
    shm::AccessorRecord& accessor = tables.accessors[slot];
    if (accessor.process.load() == 0) return;
    for (const auto& word : accessor.hazards) {
      const std::uint64_t seen = word.value.load();
      if (filter.matches(seen)) on_hazard(accessor, word.value, seen);
    }
  });
}

}  // namespace

shm::AccessorRecord& register_accessor(shm::Tables& host, std::uint32_t slot, const shm::Presence& self,
                                       const os::NotifierAddress& service_notifier) {
  shm::AccessorRecord& accessor = host.accessors[slot];
  if (accessor.process.load() == self.id.value) return accessor;
  for (auto& word : accessor.hazards) word.value.store(0);  // Its last holder may have died under a guard.
  accessor.notifier.store(service_notifier.name);
  accessor.pid_namespace.store(self.pid_namespace);
  accessor.pid.store(self.pid);
  accessor.process.store(self.id.value);
  host.accessor_slots.insert(slot);
  return accessor;
}

bool holds_any_guard(const shm::AccessorRecord& accessor) {
  return std::ranges::any_of(accessor.hazards,
                             [](const auto& word) { return (word.value.load() & HazardGuard::kInUse) != 0; });
}

void unregister_accessor(shm::Tables& host, shm::ProcessId accessor) {
  // The slot stays in accessor_slots: its next holder may be registering at this moment.
  host.accessors[accessor.slot()].process.compare_exchange_strong(accessor.value, 0);
}

void HazardGuard::enter_any(shm::AccessorRecord& accessor, shm::QueueId queue, std::uint32_t key) {
  for (os::Backoff backoff;; backoff.pause()) {
    for (auto& word : accessor.hazards) {
      slot_ = &word.value;
      if (try_enter(queue, key)) return;
    }
  }
}

bool HazardFilter::matches(std::uint64_t hazard) const {
  if ((hazard & HazardGuard::kInUse) == 0) return false;
  const std::uint32_t key = field(hazard, HazardGuard::kKeyShift, HazardGuard::kCountShift);
  switch (kind_) {
    case Kind::queue: return field(hazard, HazardGuard::kQueueShift, HazardGuard::kKeyShift) == value_;
    case Kind::window: return key == value_;
    case Kind::region: return key == value_ || key == kAnyLkey;
    case Kind::all: break;
  }
  return true;
}

bool has_hazard(const OwnProcess& self, HazardFilter filter) {
  bool is_guarded = false;
  for_each_hazard(self.tables(), filter,
                  [&](const shm::AccessorRecord& accessor, const auto& word, std::uint64_t seen) {
                    // Most guards are released within a microsecond.
                    for (int spin = 0; spin < 100 && word.load() == seen; ++spin) os::relax_cpu();
                    is_guarded = is_guarded || (word.load() == seen && !self.is_gone(accessor));
                  });
  return is_guarded;
}

void wait_for_hazards(const OwnProcess& self, shm::Tables& tables, HazardFilter filter) {
  for_each_hazard(tables, filter, [&self](const shm::AccessorRecord& accessor, const auto& word, std::uint64_t seen) {
    auto report_at = os::Clock::now() + std::chrono::seconds{1};
    for (os::Backoff backoff; word.load() == seen && accessor.process.load() != 0; backoff.pause()) {
      if (!backoff.is_sleeping()) continue;
      if (self.is_gone(accessor)) return;
      if (os::Clock::now() < report_at) continue;
      report("peer-stopped", Error{0, "waiting for process {}", accessor.pid.load()},
             Error{0, "it stopped while using memory or a queue that this process is taking back"});
      report_at = os::Instant::max();
    }
  });
}

}  // namespace verbena::device
