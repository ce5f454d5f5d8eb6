// One of the program's epoll instances. The kernel goes on serving every descriptor that has no stream, and this
// emulates the rest. It adds an event of its own to the kernel's instance, to wake threads that wait in the kernel, and
// whatever polls the instance itself.
#pragma once

#include <sys/epoll.h>

#include "base/intrusive_list.hpp"
#include "linux/stream/descriptors.hpp"
#include "linux/stream/wait.hpp"
#include "os/event.hpp"

namespace verbena::sockets {

class Interest;

class EpollSet final : public stream::Entry {
 public:
  using KernelWait = FunctionRef<int(stream::Timeout)>;

  EpollSet() : Entry(Kind::poll_set) {}

  // These take the lock if they need it, and return what the calls that they replace would.
  static void follow(int fd);
  static int control(int set_fd, int operation, int fd, epoll_event* event, stream::Call plain);
  static int wait(int set_fd, std::span<epoll_event> events, stream::Timeout timeout, const sigset_t* mask,
                  stream::Call plain, KernelWait wait_in_kernel);
  void on_poll() override;
  static void after_fork_in_child();

  // The rest needs it.
  static void close_wakeups();  // Once no connection has a stream.
  bool is_in_a_call() const { return kernel_waiters_ > 0; }
  void on_close(int fd) override;
  int control_kernel(int operation, int fd, epoll_event* event) const;
  bool add_emulated();
  void remove_emulated(Interest& interest);
  void queue(Interest& interest);

 private:
  static EpollSet* from(Entry* entry);
  static void refresh_nested();
  int control(stream::Connection& connection, int operation, int fd, const epoll_event* event);
  void note_nested();
  void update_wakeup();
  std::optional<int> wait_mixed(int fd, std::span<epoll_event> events, stream::Timeout& timeout, const sigset_t* mask);
  int collect(int fd, std::span<epoll_event> events);
  int collect_own(std::span<epoll_event> events);

  std::atomic<int> emulated_count_{0};
  std::atomic<int> kernel_waiters_{0};
  std::atomic<bool> holds_sets_{false};
  std::atomic<bool> is_nested_{false};
  std::uint64_t serial_ = 0;
  bool has_interests_ = false;
  bool kernel_goes_first_ = false;
  os::Event wakeup_;
  IntrusiveList<Interest> ready_list_;  // Those that may be ready.
};

}  // namespace verbena::sockets
