#include "device/async_events.hpp"

namespace verbena::device {

void AsyncEvents::raise(const ibv_async_event& event, EventLedger* ledger) {
  const std::scoped_lock lock{mutex_};
  queue_.push_back({event, ledger});
  if (queue_.size() == 1) ringer_.ring(doorbell_.address());
}

std::optional<ibv_async_event> AsyncEvents::take() {
  const std::scoped_lock lock{mutex_};
  if (queue_.empty()) return std::nullopt;
  const Entry entry = queue_.front();
  queue_.pop_front();
  if (entry.ledger != nullptr) entry.ledger->delivered();
  doorbell_.silence();
  if (!queue_.empty()) ringer_.ring(doorbell_.address());
  return entry.event;
}

void AsyncEvents::discard(const EventLedger& ledger) {
  const std::scoped_lock lock{mutex_};
  const auto discarded = std::erase_if(queue_, [&](const Entry& entry) { return entry.ledger == &ledger; });
  if (discarded != 0 && queue_.empty()) doorbell_.silence();
}

}  // namespace verbena::device
