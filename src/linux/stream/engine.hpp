// The progress engine. It turns completions, socket events and timers into poll events for connections, and wakes the
// threads that wait for those. Whichever thread is in a call drives it. Of the sleeping threads one, the leader, sleeps
// on the completion channel and fd(); if none sleeps, the upgrade thread does that.
//
// It exists from a process's first link on. All but open() and close() needs the lock.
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

class Engine {
 public:
  static Engine* current() { return current_; }
  static std::size_t link_count() { return current_ != nullptr ? current_->resources_.link_count() : 0; }
  // `thread_epoll` is the epoll set in which the upgrade thread sleeps.
  static Status open(ibv_context* context, int thread_epoll);
  static void close();  // Once there is no link and no waiter.
  static void after_fork_in_child();

  LinkResources& resources() { return resources_; }
  int fd() const { return epoll_.get(); }

  // Polls the completion queue, and lets the streams act on what it had.
  void poll() {
    resources_.poll();
    progress_scheduled();
  }
  void progress_scheduled() {
    if (resources_.has_scheduled()) run_scheduled();
  }
  void take_completion_event();
  // Handles the events of the sockets and the timer, which make fd() readable.
  void poll_sockets();
  // Like poll_sockets(), unless that ran a moment ago. Call it before reporting that nothing is ready. True if it ran.
  bool poll_sockets_if_due(os::Instant now);
  // For the upgrade thread, with the data pointer of an event from one of the engine's entries in its epoll set.
  void serve(const void* subject);

  bool watch(Connection& connection);
  void unwatch(Connection& connection);
  // Has stalled writers and the claims on shared sockets checked in a few milliseconds.
  void tick_soon();

  void add_waiter(Waiter& waiter);
  void remove_waiter(Waiter& waiter);
  Waiter* first_waiter() const { return waiters_; }
  // Wakes those who wait for `subject`, or for anything.
  void wake(const void* subject);
  void wake_all();
  // Before a registered waiter sleeps. Returns whether it is the leader.
  bool prepare_to_sleep(Waiter& waiter);
  bool lend_wakeup(Waiter& waiter);  // Until it is removed. False if no descriptor can be opened.
  void note_awake(Waiter& waiter);
  // Counts those who wait where the engine cannot see it, as on a nested epoll set. While there are any, every
  // completion wakes a thread.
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
  os::Fd outer_epoll_;  // Holds `epoll_` and the channel, as one entry for the upgrade thread's epoll set.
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
