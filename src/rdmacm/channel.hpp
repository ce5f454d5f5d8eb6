#pragma once

#include <rdma/rdma_cma.h>

#include <list>
#include <memory>
#include <unordered_set>

#include "os/fd.hpp"
#include "rdmacm/event.hpp"
#include "rdmacm/runtime.hpp"
#include "rdmacm/warnings.hpp"

namespace verbena::rdmacm {

// A queue of events, and a descriptor that is readable exactly while it holds one and is never writable. Waiting is a
// read() of that descriptor, so signals, O_NONBLOCK and cancellation act as they do on any file. The manager's lock
// guards it.
class Channel : public rdma_event_channel, public std::enable_shared_from_this<Channel> {
 public:
  using Queue = std::list<std::unique_ptr<Event>>;

  static Result<std::shared_ptr<Channel>> create(Runtime& runtime);
  Channel(Runtime& runtime, os::Fd notifier);

  // A channel that the program has made lives until it is closed and its ids are gone.
  void hand_to_program() { self_ = shared_from_this(); }
  Status close();  // Takes the lock. It ends the channel's ids, and wakes nobody.
  Status check_usable() const;
  void warn_of_new_credentials() const { credentials_.warn_if_changed(); }

  void add(Id& id) { ids_.insert(&id); }
  void forget(Id& id) { ids_.erase(&id); }

  Runtime& runtime() const { return runtime_; }
  Event* front() const { return queue_.empty() ? nullptr : queue_.front().get(); }
  Queue::iterator push(std::unique_ptr<Event> event);
  std::unique_ptr<Event> remove(Queue::iterator event);

  // A thread that is in read(), or about to be.
  class Waiter {
   public:
    Waiter() = default;
    ~Waiter();  // Takes the lock, if need be.
    Waiter(const Waiter&) = delete;
    Waiter& operator=(const Waiter&) = delete;

    void enter(Channel& channel);
    bool wait() const;  // Without the lock. A cancellation point. False, with errno set, if read() failed.
    void leave();

   private:
    std::shared_ptr<Channel> channel_;
    int fd_ = -1;
  };

 private:
  void ring() const;
  void silence_if_empty() const;

  Runtime& runtime_;
  os::Fd notifier_;
  const Credentials credentials_ = Credentials::note();
  std::unordered_set<Id*> ids_;
  Queue queue_;
  int waiters_ = 0;
  bool closed_ = false;
  std::shared_ptr<Channel> self_;
};

}  // namespace verbena::rdmacm
