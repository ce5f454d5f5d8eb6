// The ibv_wr_* interface for posting send requests.
#pragma once

#include "device/queue_pair.hpp"

namespace verbena::verbs {

// EOPNOTSUPP unless a QP of this type can do all of `send_ops_flags`.
Status check_send_operations(std::uint32_t qp_type, std::uint64_t send_ops_flags, bool has_atomics);

void install_request_builder(device::QueuePair& qp, std::uint64_t send_ops_flags);

}  // namespace verbena::verbs
