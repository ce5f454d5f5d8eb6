#pragma once

#include <span>

#include "base/ip_address.hpp"

namespace verbena::stream {

// Puts a dead peer's last bytes where any heir will find them. Only the network can fill a socket's queue, so the
// socket is connected anew, to a listener at the peer's address that sends them and ends. Its ports change. False if
// that address is not this host's, or something else fails; the caller then resets the socket.
bool replay(int fd, const IpAddress& peer, std::span<const std::byte> bytes, bool ends_in_reset);

}  // namespace verbena::stream
