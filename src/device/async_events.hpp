#pragma once

#include <infiniband/verbs.h>

#include <list>
#include <map>
#include <mutex>
#include <optional>

#include "device/object.hpp"
#include "os/notifier.hpp"

namespace verbena::device {

// A context's asynchronous events. The descriptor is readable while there are any. Thread-safe.
class AsyncEvents {
 public:
  AsyncEvents(os::Notifier notifier, const os::NotifierClient& notifier_client)
      : notifier_(std::move(notifier)), notifier_client_(notifier_client) {}

  const os::Notifier& notifier() const { return notifier_; }

  // `ledger` is that of the object which the event names, if it names one.
  void raise(const ibv_async_event& event, EventCounter* counter = nullptr);
  // To be called after taking a ring from the notifier.
  std::optional<ibv_async_event> take();
  // Whether the program has taken IBV_EVENT_DEVICE_FATAL and all else, so that a wait would be for ever.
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
  std::mutex mutex_;
  bool has_given_fatal_ = false;
  std::list<Entry> queue_;
  std::multimap<const EventCounter*, std::list<Entry>::iterator> by_object_;  // Each object's in the queue's order.
};

}  // namespace verbena::device
