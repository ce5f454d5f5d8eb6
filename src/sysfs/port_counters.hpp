// The files in a port's counters/ and hw_counters/, under the names that Linux and its mlx5 driver give them.
#pragma once

#include <vector>

#include "fabric/protocol.hpp"

namespace verbena::sysfs {

struct PortCounter {
  const char* path;  // From the port's folder.
  std::uint64_t value;
};

// Always the same files in the same order. A networked fabric counts packets on the wire; any other counts requests.
std::vector<PortCounter> list_port_counters(const fabric::protocol::PortCounters& counted, bool is_networked);

}  // namespace verbena::sysfs
