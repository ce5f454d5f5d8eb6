#pragma once

#include <memory>
#include <vector>

#include "linux/stream/link_resources.hpp"
#include "os/clock.hpp"
#include "os/event.hpp"

namespace verbena::stream {

class Connection;
class Waiter;

Result<os::Fd> make_epoll();
Status add_to_epoll(int epoll, int fd, std::uint32_t events, void* subject);

// Turns completions, the kernel's events and time into news for connections, and wakes the threads that wait for it.
// Whichever thread is in a call does that. Of those that sleep, one watches the completion channel and fd(); when none
// does, the mover's thread. It exists from a process's first link on, and all but open() and close() needs the guard.
class Engine {
 public:
  static Engine* current() { return current_; }
  static std::size_t link_count() { return current_ != nullptr ? current_->resources_.link_count() : 0; }
  // `thread_epoll` is where the mover's thread sleeps.
  static Status open(ibv_context* context, int thread_epoll);
  static void close();  // Once there is no link and no waiter.
  static void after_fork_in_child();

  LinkResources& resources() { return resources_; }
  int fd() const { return epoll_.get(); }

  // Takes completions.
  void poll() {
    resources_.poll();
    progress_scheduled();
  }
  void progress_scheduled() {
    if (resources_.has_scheduled()) run_scheduled();
  }
  void take_completion_event();
  // Takes all that makes fd() readable.
  void poll_sockets();
  // The same, unless that was done a moment ago. Call it before saying that there is nothing. True if it looked.
  bool poll_sockets_if_due(os::Instant now);
  // For the mover's thread, with the pointer of one of the engine's entries in its epoll set.
  void serve(const void* subject);

  bool watch(Connection& connection);
  void unwatch(Connection& connection);
  // Has stalled writers and claims looked at in a few milliseconds.
  void tick_soon();

  void add_waiter(Waiter& waiter);
  void remove_waiter(Waiter& waiter);
  Waiter* first_waiter() const { return waiters_; }
  // Wakes those who wait for `subject`, or for anything.
  void wake(const void* subject);
  void wake_all();
  // Before an enlisted waiter sleeps. Returns whether it is the one to watch.
  bool prepare_to_sleep(Waiter& waiter);
  bool lend_wakeup(Waiter& waiter);  // Until it is delisted. False if the process has no descriptor to spare.
  void note_awake(Waiter& waiter);
  // For as long as someone waits where the engine cannot see it, the mover's thread takes every completion.
  void count_external_waiter(int change);

 private:
  Engine() = default;
  Status open_parts(ibv_context* context);
  void run_scheduled();
  void arm();
  void tick();
  void let_thread_lead(bool is_leader);

  static inline Engine* current_ = nullptr;

  LinkResources resources_;
  os::Fd epoll_;  // The connections' sockets, and the timer.
  os::Fd timer_;
  os::Fd outer_epoll_;  // An epoll set of `epoll_` and the channel, which is how the mover's thread watches both.
  os::Fd leader_timer_;
  int thread_epoll_ = -1;
  std::vector<Connection*> connections_;
  std::vector<os::Event> spare_wakeups_;
  Waiter* waiters_ = nullptr;
  Waiter* leader_ = nullptr;
  int sleepers_ = 0;
  int external_waiters_ = 0;
  bool timer_is_set_ = false;
  bool leader_timer_is_set_ = false;
  bool thread_is_leader_ = true;
  os::Instant sockets_polled_at_{};
};

}  // namespace verbena::stream
