// Bytes saved from the ring of a peer that has died, and so cannot resend them over TCP. They and the read position are
// shared with forked children, as the kernel's queue would be. The kernel has only the end of the stream left, so it
// already reports the socket as readable.
#pragma once

#include <memory>

#include "base/immovable.hpp"
#include "linux/stream/inbound.hpp"

namespace verbena::stream {

class UnreadBytes : Immovable {
 public:
  // Each is null on failure. The bytes of a stopped peer are used only if it dies without resending them.
  static std::unique_ptr<UnreadBytes> of_dead_peer(Inbound& inbound, Traffic& traffic);
  static std::unique_ptr<UnreadBytes> of_stopped_peer(Inbound& inbound);
  ~UnreadBytes();

  // The peer has gone on and sent the bytes after all.
  bool is_superseded(int fd) const;
  // Whether the peer may still do so; and whether it has been stopped for too long to wait any more.
  bool is_awaited(int fd) const { return due_at_ && cursor() == 0 && left(fd) == 0 && !is_superseded(fd); }
  bool is_overdue() const { return os::Clock::now() - made_ > std::chrono::seconds{3}; }
  // How many are to be read once the kernel's have been.
  std::size_t left(int fd) const;
  // A count, or -EFAULT. Knows MSG_PEEK and MSG_TRUNC.
  ssize_t read(int fd, Buffers& into, int flags);

 private:
  using Cursor = std::atomic<std::size_t>;

  static std::unique_ptr<UnreadBytes> with_room_for(std::size_t size);
  Cursor& cursor() const { return *static_cast<Cursor*>(memory_); }
  std::byte* bytes() const { return static_cast<std::byte*>(memory_) + sizeof(Cursor); }

  void* memory_ = nullptr;
  std::size_t size_ = 0;
  os::Instant made_ = os::Clock::now();
  std::optional<std::uint64_t> due_at_;  // For a stopped peer: the TCP offset at which it will resend the bytes.
};

// Puts the kernel's unread bytes, and then the saved ones, where a reader without the switch will find them. Only the
// network can fill a socket's queue, so the socket is connected anew, to a listener at the peer's address that sends
// them and closes. Its ports change. False if that address is not this host's, or anything else fails.
bool replay(int fd, const IpAddress& peer, UnreadBytes* saved, bool has_pending_error);

}  // namespace verbena::stream
