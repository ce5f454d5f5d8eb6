#include "fabric/channel.hpp"

#include <cstring>

namespace verbena::fabric {
namespace {

using protocol::Message;

// What is sent is the message's index in the variant, its bytes, and for some kinds a tail.
using Kind = std::uint32_t;

template <class Body>
constexpr std::size_t kMaxTail =
    std::is_same_v<Body, protocol::Forwarded> || std::is_same_v<Body, protocol::DropReport> ? wire::kMaxPacketSize : 0;

template <std::size_t Index = 0>
Status decode(Kind kind, std::span<const std::byte> bytes, ReceivedMessage& received) {
  if constexpr (Index < std::variant_size_v<Message>) {
    using Body = std::variant_alternative_t<Index, Message>;
    static_assert(std::has_unique_object_representations_v<Body>, "padding would be sent uninitialised");
    const bool fits = bytes.size() >= sizeof(Body) && bytes.size() <= sizeof(Body) + kMaxTail<Body>;
    if (kind != Index || !fits) return decode<Index + 1>(kind, bytes, received);
    std::memcpy(static_cast<void*>(&received.message.emplace<Index>()), bytes.data(), sizeof(Body));
    received.tail.assign(bytes.begin() + sizeof(Body), bytes.end());
    return {};
  } else {
    return Error{EPROTO, "no message of kind {} has {} bytes", kind, bytes.size()};
  }
}

}  // namespace

Status Channel::send(const Message& message, Wait wait, int file, std::span<const std::byte> tail) const {
  const auto bytes_of = [](const auto& value) { return std::as_bytes(std::span{&value, 1}); };
  const auto kind = static_cast<Kind>(message.index());
  return ControlChannel::send({bytes_of(kind), std::visit(bytes_of, message), tail}, wait, file);
}

Result<ReceivedMessage> Channel::receive(Wait wait) const {
  // Longer than any message, so one that is cut short fails to decode.
  std::array<std::byte, sizeof(Kind) + sizeof(Message) + wire::kMaxPacketSize> bytes;
  VERBENA_TRY_LET(raw, ControlChannel::receive(bytes, wait));
  Kind kind = 0;
  if (raw.size < sizeof kind) return closed();
  std::memcpy(&kind, bytes.data(), sizeof kind);
  ReceivedMessage received{.file = std::move(raw.file), .file_was_lost = raw.file_was_lost};
  VERBENA_TRY(decode(kind, std::span{bytes}.first(raw.size).subspan(sizeof kind), received));
  return received;
}

}  // namespace verbena::fabric
