// Calls on the kernel's TCP socket under a stream. None is a cancellation point.
#pragma once

#include <poll.h>
#include <sys/uio.h>

#include <optional>
#include <span>

#include "base/error.hpp"
#include "base/socket_address.hpp"
#include "os/clock.hpp"

namespace verbena::stream::tcp {

// A four-tuple. It leaves out the scope of a link-local address, which TCP and the RDMA CM may report differently.
struct Endpoints {
  static Endpoints of(const sockaddr& local, const sockaddr& peer);

  IpEndpoint local;
  IpEndpoint peer;
  auto operator<=>(const Endpoints&) const = default;
};

inline constexpr short kHungUp = POLLRDHUP | POLLHUP | POLLERR;

bool is_tcp(int domain, int type, int protocol);
bool is_tcp(int fd);
std::optional<Endpoints> endpoints(int fd);

int option(int fd, int level, int name);  // -1 if there is none.
std::optional<os::Duration> timeout(int fd, int name);
// ppoll() past the switch, for descriptors of any kind. Signals do not end it.
int poll_kernel(std::span<pollfd> fds, timespec timeout = {});
short events(int fd);
std::size_t unread(int fd);
std::size_t unsent(int fd);
os::Duration shortest_round_trip(int fd);

// Offsets come from the kernel, since only it has seen every process that has used the socket.

// Whether this end sent the first SYN; empty unless the connection is established. Never true by mistake.
std::optional<bool> is_active_side(int fd);
// Each is empty once that direction has been shut down.
std::optional<std::uint64_t> bytes_written(int fd, bool is_active_side);
std::optional<std::uint64_t> bytes_read(int fd);

// Counts a FIN as a byte.
std::uint64_t bytes_arrived(int fd);

// A count, or a negative errno value.
ssize_t receive(int fd, std::span<iovec> into, int flags);
std::size_t discard(int fd, std::size_t most);

// Gives the kernel all the bytes, even if the send buffer has been made too small, and may wait for room. Returns 0 if
// it has them or the connection is over, and ENOBUFS if it would not take them. Any other value is the socket's pending
// error, which the attempt has cleared.
int send_all(int fd, std::span<const std::span<const std::byte>> pieces);

linger exchange_linger(int fd, linger wanted);
// A dead peer's kernel hangs up a moment after its link has failed.
inline constexpr std::chrono::milliseconds kHangUpTimeout{500};

inline constexpr linger kResetOnClose{.l_onoff = 1, .l_linger = 0};
// Both ends, in every process, get ECONNRESET.
void reset(int fd);
// Also reports why. For a reset that TCP itself would not have made.
void reset(int fd, const Error& why);

}  // namespace verbena::stream::tcp
