#include "device/departures.hpp"

#include <algorithm>

#include "device/visit.hpp"
#include "os/process.hpp"

namespace verbena::device {
namespace {

// By then no thread of a dying process runs its own code any more, so none begins a visit.
constexpr auto kTimeToDie = std::chrono::milliseconds{100};
constexpr auto kFirstLook = std::chrono::microseconds{200};

}  // namespace

Status Departures::start(fabric::Session& session, const shm::Tables& tables,
                         std::function<void(shm::ProcessId)> on_gone) {
  tables_ = &tables;
  self_ = &session.presence();
  on_gone_ = std::move(on_gone);
  VERBENA_TRY_LET(timer, os::Timer::create(session.loop(), [this] { look(); }));
  timer_ = std::move(timer);
  return {};
}

void Departures::add(shm::ProcessId process) {
  const Departure departure{process, os::Clock::now()};
  if (is_gone(departure, departure.announced)) return on_gone_(process);
  pending_.push_back(departure);
  timer_->set(departure.announced + kFirstLook);
}

bool Departures::is_gone(const Departure& departure, os::Instant now) const {
  const shm::VisitorRecord& visitor = tables_->visitors[departure.process.slot()];
  if (visitor.process.load() != departure.process.value || is_dead(visitor)) return true;
  // A child that was made without fork()'s handlers may keep the descriptor that is_dead() goes by.
  if (now - departure.announced < kTimeToDie) return false;
  const bool knows_pid = self_->pid_namespace != 0 && self_->pid_namespace == visitor.pid_namespace.load();
  return !is_visiting(visitor) || (knows_pid && os::has_exited(visitor.pid.load()));
}

void Departures::look() {
  const os::Instant now = os::Clock::now();
  std::erase_if(pending_, [&](const Departure& departure) {
    if (!is_gone(departure, now)) return false;
    on_gone_(departure.process);
    return true;
  });
  if (!pending_.empty())
    timer_->set(now + std::clamp<os::Duration>(now - pending_.back().announced, kFirstLook, kTimeToDie));
}

}  // namespace verbena::device
