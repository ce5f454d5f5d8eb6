// One end of a connection between a process and its agent, which carries the messages of protocol.hpp.
#pragma once

#include <vector>

#include "fabric/protocol.hpp"
#include "os/control_channel.hpp"

namespace verbena::fabric {

struct ReceivedMessage {
  protocol::Message message;
  os::Fd file;
  bool file_was_lost = false;   // The receiver had no descriptor free.
  std::vector<std::byte> tail;  // What followed the message.
};

// Its errors are those of its base, and EPROTO for a bad message.
class Channel : public os::ControlChannel {
 public:
  using ControlChannel::ControlChannel;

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
};

}  // namespace verbena::fabric
