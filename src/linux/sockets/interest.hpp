#pragma once

#include <sys/epoll.h>

#include "linux/stream/connection.hpp"

namespace verbena::sockets {

class EpollSet;

// A connection's place in an epoll set. The kernel has it while the connection has no stream, and the set otherwise.
class Interest final : public stream::Watcher {
 public:
  Interest(EpollSet& own_set, stream::Connection& connection, int fd, const epoll_event& event)
      : set(own_set), connection_(connection), fd_(fd), event_(event) {}
  ~Interest() override;

  int fd() const override { return fd_; }
  void on_attach() override;
  void on_detach() override;
  bool relies_on_kernel() const override { return !is_taken_; }
  void on_events(short events) override;

  // Each returns whether the set has it now.
  bool take();
  bool take_from_kernel();
  const epoll_event& event() const { return event_; }
  void change(const epoll_event& event);

  std::uint32_t ready_events();
  // What epoll_wait() does once it has reported it. Returns whether it is to be looked at again next time.
  bool note_reported();

  EpollSet& set;

 private:
  friend class InterestQueue;

  stream::Connection& connection_;
  int fd_;
  epoll_event event_;
  bool is_taken_ = false;
  bool is_armed_ = true;
  bool is_queued_ = false;
  Interest* previous_ = nullptr;
  Interest* next_ = nullptr;
};

// Holds each at most once, and allocates nothing.
class InterestQueue {
 public:
  bool empty() const { return size_ == 0; }
  std::size_t size() const { return size_; }
  Interest& front() const { return *first_; }
  void push_back(Interest& interest);
  void remove(Interest& interest);

 private:
  Interest* first_ = nullptr;
  Interest* last_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace verbena::sockets
