// Which connections the policy and the devices allow to move.
#pragma once

#include "linux/stream/reason.hpp"
#include "linux/stream/tcp.hpp"

namespace verbena::stream {

// Without addresses of its own a fabric owns all of the host's, and reaches no other.
bool fabric_has_addresses();
bool is_fabric_shared();

// A first test, which opens no device. A program that talks only to other hosts should get no device and no thread.
bool may_be_reachable(const IpAddress& peer, const IpAddress& local);

// A write waits for its acknowledgement, so a long round trip makes RDMA the slower way.
bool is_slow_path(int fd, const tcp::Endpoints& endpoints);

// Queries the GID tables each time, since addresses may come and go.
std::optional<Reason> why_unreachable(const tcp::Endpoints& endpoints);

// The interface of a link-local address, without which the RDMA CM does not bind it. 0 for any other.
std::uint32_t scope_of(const IpAddress& local);

// Whether the process has an io_uring, or has loaded liburing. Only for the upgrade thread.
bool may_use_io_uring();

}  // namespace verbena::stream
