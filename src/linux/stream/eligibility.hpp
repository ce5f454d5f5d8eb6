#pragma once

#include "linux/stream/reason.hpp"
#include "linux/stream/tcp.hpp"

// Which connections the policy and the devices allow to move.
namespace verbena::stream {

// Without addresses of its own a fabric owns all of the host's, and reaches no other.
bool fabric_has_addresses();

// A first look, which opens no device: a program that talks only to other hosts should not get one, nor a thread.
bool may_be_reachable(const IpAddress& peer, const IpAddress& local);

// A write waits for its acknowledgement, so a long round trip makes RDMA the slower way.
bool is_slow_path(int fd, const tcp::Endpoints& endpoints);

// Asks the devices as they are now, so addresses may come and go.
std::optional<Reason> why_unreachable(const tcp::Endpoints& endpoints);

// The interface of a link-local address, without which the RDMA CM does not bind it. 0 for any other.
std::uint32_t scope_of(const IpAddress& local);

// Whether the process has an io_uring, or the library that makes them. Only for the mover's thread.
bool may_use_io_uring();

}  // namespace verbena::stream
