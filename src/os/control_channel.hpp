// How a process and its agent find each other and talk: connections that carry whole messages, and names that vanish
// with their holder. A name belongs to one network namespace of one host, and any user can take any name.
#pragma once

#include <initializer_list>
#include <span>
#include <string>
#include <vector>

#include "base/result.hpp"
#include "os/fd.hpp"

namespace verbena::os {

// One end of a connection. No call raises a signal, is cut short by one, or is a cancellation point. Errors: EPIPE once
// the other end is gone, and EAGAIN instead of waiting.
class ControlChannel {
 public:
  enum class Wait : bool { no, yes };
  struct Received {
    std::size_t size = 0;
    Fd file;
    bool file_was_lost = false;  // The process had no descriptor free for it.
  };

  ControlChannel() = default;
  explicit ControlChannel(Fd end) : end_(std::move(end)) {}
  static Result<std::pair<Fd, Fd>> create_pair();

  // Sends up to four pieces as one message, with a copy of `file` unless that is -1.
  Status send(std::initializer_list<std::span<const std::byte>> pieces, Wait wait, int file) const;
  Result<Received> receive(std::span<std::byte> into, Wait wait) const;  // A longer message is cut short.

  bool has_hung_up() const;     // Whether the other end is gone, even if its messages are still unread.
  void enlarge_buffer() const;  // Lets as much wait unread as the system allows, up to a few megabytes.

  int fd() const { return end_.get(); }
  explicit operator bool() const { return static_cast<bool>(end_); }
  void close() { end_.reset(); }

 protected:
  static Error closed() { return Error{EPIPE, "the connection between the process and its agent has ended"}; }

 private:
  Fd end_;
};

// The result is readable while a connection waits to be accepted. EADDRINUSE if the name is taken.
Result<Fd> listen_at(const std::string& name);
// Never waits. ESRCH unless a process of this user listens there; `is_free` then says if nobody at all has the name.
Result<Fd> connect_to(const std::string& name, bool* is_free = nullptr);
bool is_own_user(int connection);  // Of the process at the other end.

// Accepts connections, and copes with having no descriptor free.
class ControlListener {
 public:
  explicit ControlListener(Fd listening) : listening_(std::move(listening)) { reserve_descriptors(); }
  int fd() const { return listening_.get(); }
  Fd accept();  // Empty if none waits, or there was no room for it.

 private:
  void reserve_descriptors();

  Fd listening_;
  Fd reserve_for_refusing_, reserve_for_accepting_;
};

// Holds a name, without listening, for as long as the result is open in any process. EADDRINUSE if it is taken.
Result<Fd> claim_name(const std::string& name);
// What follows `prefix` in each name that is in use and begins with it.
Result<std::vector<std::string>> names_after(const std::string& prefix);
// Tells whether a name has been claimed, without disturbing its holder. One probe serves for any number of calls.
Result<Fd> open_name_probe();
bool is_claimed(const Fd& probe, const std::string& name);

}  // namespace verbena::os
