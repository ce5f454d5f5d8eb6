#include "device/visit.hpp"

#include <algorithm>

#include "os/backoff.hpp"
#include "report/report.hpp"

namespace verbena::device {
namespace {

constexpr std::uint32_t field(std::uint64_t word, unsigned from, unsigned to) {
  return static_cast<std::uint32_t>((word >> from) & ((std::uint64_t{1} << (to - from)) - 1));
}
static_assert(shm::QueueId::none().value < 1U << (Visit::kKeyShift - Visit::kQueueShift));
static_assert(kAnyLkey < 1U << (Visit::kCountShift - Visit::kKeyShift));

void for_each_visit(shm::Tables& tables, VisitFilter filter, auto on_visit) {
  full_fence();
  tables.visitor_slots.for_each([&](std::uint32_t slot) {
    shm::VisitorRecord& visitor = tables.visitors[slot];
    if (visitor.process.load() == 0) return;
    for (const auto& word : visitor.busy) {
      const std::uint64_t seen = word.value.load();
      if (filter.matches(seen)) on_visit(visitor, word.value, seen);
    }
  });
}

}  // namespace

shm::VisitorRecord& enrol_visitor(shm::Tables& host, std::uint32_t slot, const shm::Presence& self,
                                  const os::NotifierAddress& service_notifier) {
  shm::VisitorRecord& visitor = host.visitors[slot];
  if (visitor.process.load() == self.id.value) return visitor;
  for (auto& word : visitor.busy) word.value.store(0);  // The slot's last holder may have died in a visit.
  visitor.notifier.store(service_notifier.name);
  visitor.pid_namespace.store(self.pid_namespace);
  visitor.pid.store(self.pid);
  visitor.process.store(self.id.value);
  host.visitor_slots.insert(slot);
  return visitor;
}

bool is_dead(const shm::VisitorRecord& visitor) {
  return os::NotifierClient::is_gone({.name = visitor.notifier.load()});
}

bool is_visiting(const shm::VisitorRecord& visitor) {
  return std::ranges::any_of(visitor.busy, [](const auto& word) { return (word.value.load() & Visit::kBusy) != 0; });
}

void dismiss_visitor(shm::Tables& host, shm::ProcessId visitor) {
  // The slot stays in visitor_slots: its next holder may be enrolling at this moment.
  host.visitors[visitor.slot()].process.compare_exchange_strong(visitor.value, 0);
}

void Visit::enter_any(shm::VisitorRecord& visitor, shm::QueueId queue, std::uint32_t key) {
  for (os::Backoff backoff;; backoff.pause()) {
    for (auto& word : visitor.busy) {
      word_ = &word.value;
      if (try_enter(queue, key)) return;
    }
  }
}

bool VisitFilter::matches(std::uint64_t busy_word) const {
  if ((busy_word & Visit::kBusy) == 0) return false;
  const std::uint32_t key = field(busy_word, Visit::kKeyShift, Visit::kCountShift);
  switch (kind_) {
    case Kind::queue: return field(busy_word, Visit::kQueueShift, Visit::kKeyShift) == value_;
    case Kind::window: return key == value_;
    case Kind::region: return key == value_ || key == kAnyLkey;
    case Kind::all: break;
  }
  return true;
}

bool is_visited(shm::Tables& tables, VisitFilter filter) {
  bool visited = false;
  for_each_visit(tables, filter, [&](const shm::VisitorRecord& visitor, const auto& word, std::uint64_t seen) {
    // Most visits are over within a microsecond.
    for (int spin = 0; spin < 100 && word.load() == seen; ++spin) os::relax_cpu();
    visited = visited || (word.load() == seen && !is_dead(visitor));
  });
  return visited;
}

void wait_for_visits(shm::Tables& tables, VisitFilter filter) {
  for_each_visit(tables, filter, [](const shm::VisitorRecord& visitor, const auto& word, std::uint64_t seen) {
    auto report_at = os::Clock::now() + std::chrono::seconds{1};
    for (os::Backoff backoff; word.load() == seen && visitor.process.load() != 0; backoff.pause()) {
      if (!backoff.is_sleeping()) continue;
      if (is_dead(visitor)) return;
      if (os::Clock::now() < report_at) continue;
      report(Topic::wait, Error{0, "waiting for process {}", visitor.pid.load()},
             Error{0, "it stopped while using memory or a queue that this process is taking back"});
      report_at = os::Instant::max();
    }
  });
}

}  // namespace verbena::device
