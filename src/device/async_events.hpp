// A context's asynchronous events. The descriptor is readable while there are any. Thread-safe.
#pragma once

#include <infiniband/verbs.h>

#include <list>
#include <map>
#include <optional>

#include "base/lock_rank.hpp"
#include "device/object.hpp"
#include "os/notifier.hpp"

namespace verbena::device {

class AsyncEvents {
 public:
  AsyncEvents(os::Notifier notifier, const os::NotifierClient& notifier_client)
      : notifier_(std::move(notifier)), notifier_client_(notifier_client) {}

  const os::Notifier& notifier() const { return notifier_; }

  // `counter` belongs to the object that the event names, if it names one.
  void raise(const ibv_async_event& event, EventCounter* counter = nullptr);
  // Call it after taking a notification from the notifier.
  std::optional<ibv_async_event> take();
  // Whether the program has taken IBV_EVENT_DEVICE_FATAL and every other event, so that a wait would never end.
  bool has_ended();
  // Forgets the events of an object that is going away.
  void discard(const EventCounter& counter);

 private:
  struct Entry {
    ibv_async_event event;
    EventCounter* counter;
  };

  os::Notifier notifier_;
  const os::NotifierClient& notifier_client_;
  Mutex<LockRank::async_events> mutex_;
  bool has_given_fatal_ = false;
  std::list<Entry> queue_;
  std::multimap<const EventCounter*, std::list<Entry>::iterator> by_object_;  // Equal keys are in the queue's order.
};

}  // namespace verbena::device
