#pragma once

#include <utility>
#include <vector>

#include "base/result.hpp"
#include "fabric/protocol.hpp"
#include "os/fd.hpp"

namespace verbena::fabric {

// A message and the descriptor that came with it.
struct ReceivedMessage {
  protocol::Message message;
  os::Fd file;
  bool file_was_lost = false;   // The receiver had no descriptor free.
  std::vector<std::byte> tail;  // What followed the message.
};

// One end of a connection between a process and its agent. No call raises a signal, is cut short by one, or is a
// cancellation point. Errors: EPIPE once the other end is gone, EAGAIN instead of waiting, EPROTO for a bad message.
class Channel {
 public:
  enum class Wait : bool { no, yes };

  Channel() = default;
  explicit Channel(os::Fd socket) : socket_(std::move(socket)) {}
  static Result<std::pair<os::Fd, os::Fd>> socket_pair();

  Status send(const protocol::Message& message, Wait wait, int file = -1, std::span<const std::byte> tail = {}) const;
  Result<ReceivedMessage> receive(Wait wait) const;

  // Sends a request and waits for its answer, which must be an `Expected`.
  template <class Expected>
  Result<Expected> ask(const protocol::Message& request) const {
    VERBENA_TRY(send(request, Wait::yes));
    VERBENA_TRY_LET(received, receive(Wait::yes));
    return expect<Expected>(received);
  }
  template <class Expected>
  static Result<Expected> expect(const ReceivedMessage& received) {
    if (const auto* expected = std::get_if<Expected>(&received.message)) return *expected;
    return Error{EPROTO, "the agent answered with a message of kind {}", received.message.index()};
  }

  void enlarge_buffer() const;  // Lets as much wait unread as the system allows, up to a few megabytes.

  int fd() const { return socket_.get(); }
  explicit operator bool() const { return static_cast<bool>(socket_); }
  void close() { socket_.reset(); }

 private:
  os::Fd socket_;
};

}  // namespace verbena::fabric
