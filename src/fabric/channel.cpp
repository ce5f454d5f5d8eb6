#include "fabric/channel.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <unistd.h>

#include <cstring>

#include "os/cancellation.hpp"
#include "os/descriptor_keeper.hpp"
#include "report/c_boundary.hpp"

namespace verbena::fabric {
namespace {

using protocol::Message;

// A packet is the message's index in the variant, its bytes, and for some kinds a tail.
using Kind = std::uint32_t;

struct alignas(cmsghdr) ControlBuffer {
  std::array<char, CMSG_SPACE(sizeof(int))> bytes{};
};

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

int file_of(msghdr& header) {
  const cmsghdr* control = CMSG_FIRSTHDR(&header);
  if (control == nullptr || control->cmsg_type != SCM_RIGHTS || control->cmsg_len < CMSG_LEN(sizeof(int))) return -1;
  int file = -1;
  std::memcpy(&file, CMSG_DATA(control), sizeof file);
  return file;
}

int flags_for(Channel::Wait wait) { return wait == Channel::Wait::yes ? 0 : MSG_DONTWAIT; }

Error closed() { return Error{EPIPE, "the connection between the process and its agent has ended"}; }

}  // namespace

Result<std::pair<os::Fd, os::Fd>> Channel::socket_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) return Error::from_errno("socketpair");
  return std::pair{os::Fd{ends[0]}, os::Fd{ends[1]}};
}

void Channel::enlarge_buffer() const {
  constexpr int kBytes = 2 << 20;
  setsockopt(fd(), SOL_SOCKET, SO_SNDBUF, &kBytes, sizeof kBytes);
}

Status Channel::send(const Message& message, Wait wait, int file, std::span<const std::byte> tail) const {
  if (!socket_) return closed();
  const os::NoCancellation no_cancellation;
  auto kind = static_cast<Kind>(message.index());
  const auto bytes = std::visit([](const auto& body) { return std::as_bytes(std::span{&body, 1}); }, message);
  std::array<iovec, 3> parts{{{&kind, sizeof kind},
                              {const_cast<std::byte*>(bytes.data()), bytes.size()},
                              {const_cast<std::byte*>(tail.data()), tail.size()}}};
  msghdr header{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
  ControlBuffer buffer;
  if (file >= 0) {
    header.msg_control = &buffer;
    header.msg_controllen = sizeof buffer;
    cmsghdr* control = CMSG_FIRSTHDR(&header);
    control->cmsg_len = CMSG_LEN(sizeof file);
    control->cmsg_level = SOL_SOCKET;
    control->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(control), &file, sizeof file);
  }
  while (sendmsg(fd(), &header, MSG_NOSIGNAL | flags_for(wait)) < 0) {
    if (errno == EPIPE || errno == ECONNRESET || errno == ENOTCONN) return closed();
    if (errno == ETOOMANYREFS) return Error{EMFILE, "the user has more descriptors in transit than ulimit -n allows"};
    if (errno != EINTR) return Error::from_errno("sendmsg");
  }
  return {};
}

Result<ReceivedMessage> Channel::receive(Wait wait) const {
  if (!socket_) return closed();
  const os::NoCancellation no_cancellation;
  Kind kind = 0;
  // Longer than any message, so a packet that is cut short fits none.
  std::array<std::byte, sizeof(Message) + wire::kMaxPacketSize> bytes;
  std::array<iovec, 2> parts{{{&kind, sizeof kind}, {bytes.data(), bytes.size()}}};
  ControlBuffer buffer;
  msghdr header{.msg_iov = parts.data(),
                .msg_iovlen = parts.size(),
                .msg_control = &buffer,
                .msg_controllen = CMSG_LEN(sizeof(int))};
  pollfd readable{.fd = fd(), .events = POLLIN};
  // The program's close() waits for an opening, which therefore must not wait for the agent.
  if (wait == Wait::yes && works_for_switch()) TEMP_FAILURE_RETRY(poll(&readable, 1, -1));
  const Opening opening;
  ssize_t size = 0;
  for (bool was_reset = false; (size = recvmsg(fd(), &header, MSG_CMSG_CLOEXEC | flags_for(wait))) < 0;) {
    if (errno != EINTR && errno != ECONNRESET) return Error::from_errno("recvmsg");
    // Linux reports a reset once, ahead of what the other end sent before it went. gVisor reports it in place of the
    // end.
    if (errno == ECONNRESET && std::exchange(was_reset, true)) return closed();
  }
  ReceivedMessage received{.file = os::Fd{opening.keep(file_of(header))}};
  received.file_was_lost = (header.msg_flags & MSG_CTRUNC) != 0 || (file_of(header) >= 0 && !received.file);
  if (static_cast<std::size_t>(size) < sizeof kind) return closed();
  VERBENA_TRY(decode(kind, std::span{bytes}.first(size - sizeof kind), received));
  return received;
}

}  // namespace verbena::fabric
