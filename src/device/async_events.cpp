#include "device/async_events.hpp"

namespace verbena::device {

void AsyncEvents::raise(const ibv_async_event& event, EventCounter* counter) {
  const std::scoped_lock lock{mutex_};
  std::list<Entry> added{{event, counter}};  // Allocated first, so that running out of memory changes nothing.
  by_object_.emplace(counter, added.begin());
  queue_.splice(queue_.end(), added);
  if (queue_.size() == 1) notifier_client_.notify(notifier_.address());
}

std::optional<ibv_async_event> AsyncEvents::take() {
  const std::scoped_lock lock{mutex_};
  if (queue_.empty()) return std::nullopt;
  const Entry entry = queue_.front();
  by_object_.erase(by_object_.lower_bound(entry.counter));
  queue_.pop_front();
  if (entry.counter != nullptr) entry.counter->delivered();
  has_given_fatal_ |= entry.event.event_type == IBV_EVENT_DEVICE_FATAL;
  notifier_.clear();
  if (!queue_.empty()) notifier_client_.notify(notifier_.address());
  return entry.event;
}

bool AsyncEvents::has_ended() {
  const std::scoped_lock lock{mutex_};
  return has_given_fatal_ && queue_.empty();
}

void AsyncEvents::discard(const EventCounter& counter) {
  const std::scoped_lock lock{mutex_};
  const auto [first, end] = by_object_.equal_range(&counter);
  if (first == end) return;
  for (auto each = first; each != end; ++each) queue_.erase(each->second);
  by_object_.erase(first, end);
  if (queue_.empty()) notifier_.clear();
}

}  // namespace verbena::device
