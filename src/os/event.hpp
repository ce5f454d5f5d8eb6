// Wake-up descriptors for use inside one process: manual-reset events. To wake another process, see notifier.hpp.
#pragma once

#include "base/result.hpp"
#include "os/fd.hpp"

namespace verbena::os {

// Readable from set() until clear(). The owner serialises all calls. None is a cancellation point or passes through
// the socket switch, and set() and clear() make no system call unless they change the state.
class Event {
 public:
  Status open();  // It starts clear.
  void close() { fd_.reset(); }
  int fd() const { return fd_.get(); }  // -1 unless it is open.
  bool is_set() const { return is_set_; }

  void set() {
    if (!is_set_) set_again();
  }
  void set_again();  // Like set(), but an edge-triggered waiter wakes even if it was set already.
  void clear();

 private:
  Fd fd_;
  bool is_set_ = false;
};

// An event that the program holds as the `fd` of a channel. Like the kernel's channels it is never writable, and the
// program decides whether waiting blocks.
class ChannelEvent {
 public:
  Status open();
  void close() { fd_.reset(); }
  int fd() const { return fd_.get(); }

  void set() const;  // An edge-triggered waiter wakes each time.
  void clear() const;
  bool is_nonblocking() const;  // Whether the program has set O_NONBLOCK.

  // Waits as reading a file does: a signal or O_NONBLOCK makes it fail with errno set, and it is a cancellation point.
  // It may clear the event. One that is closed is never set. Static, as the owner's lock is not held during the wait.
  static bool wait(int fd);

 private:
  Fd fd_;
};

}  // namespace verbena::os
