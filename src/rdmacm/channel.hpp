// An rdma_event_channel: a queue of events, and a descriptor that is readable exactly while the queue holds one.
// Waiting reads that descriptor, so signals, O_NONBLOCK and cancellation act as they do on any file. The manager's
// lock guards it.
#pragma once

#include <list>
#include <thread>
#include <unordered_set>

#include "base/immovable.hpp"
#include "os/event.hpp"
#include "os/process.hpp"
#include "rdmacm/event.hpp"
#include "rdmacm/runtime.hpp"
#include "rdmacm/warnings.hpp"

namespace verbena::rdmacm {

class Channel : public rdma_event_channel, public std::enable_shared_from_this<Channel> {
 public:
  using Queue = std::list<std::unique_ptr<Event>>;

  static Result<std::shared_ptr<Channel>> create(Runtime& runtime);
  explicit Channel(Runtime& runtime) : rdma_event_channel{-1}, runtime_(runtime) {}

  // A channel that the program has made lives until it is closed and its ids are gone.
  void hand_to_program() { self_ = shared_from_this(); }
  Status close();  // Takes the lock. It ends the channel's ids, and wakes no waiting thread.
  Status check_usable() const;
  void warn_of_new_credentials() const;

  void add(Id& id) { ids_.insert(&id); }
  void forget(Id& id) { ids_.erase(&id); }

  Runtime& runtime() const { return runtime_; }
  Event* front() const { return queue_.empty() ? nullptr : queue_.front().get(); }
  Queue::iterator push(std::unique_ptr<Event> event);
  std::unique_ptr<Event> remove(Queue::iterator event);
  std::size_t size() const { return queue_.size(); }

  // Whether another thread polls the descriptor and then fetches with a call that can block.
  bool is_polled_by_another_thread() const;
  void on_fetch() { reader_ = std::this_thread::get_id(); }
  void forget_reader() { reader_.reset(); }

  // A thread that waits for an event. From enter() until leave() it keeps the channel and its descriptor alive.
  class Waiter : Immovable {
   public:
    ~Waiter();  // Takes the lock, if it has not left.

    void enter(Channel& channel);
    // Without the lock. On a closed channel it never gets an event, whether it entered before the closing or after.
    bool wait() const { return os::ChannelEvent::wait(fd_); }
    void leave();

   private:
    std::shared_ptr<Channel> channel_;
    int fd_ = -1;
  };

 private:
  Runtime& runtime_;
  os::ChannelEvent has_events_;
  const std::optional<os::Credentials> credentials_ = is_checking() ? os::credentials() : std::nullopt;
  std::unordered_set<Id*> ids_;
  Queue queue_;
  int waiters_ = 0;
  bool has_had_waiter_ = false;
  std::optional<std::thread::id> reader_;  // The thread that fetched last.
  bool closed_ = false;
  std::shared_ptr<Channel> self_;
};

}  // namespace verbena::rdmacm
