#pragma once

#include <string>
#include <vector>

#include "fabric/channel.hpp"

namespace verbena::cli {

// A fabric that is running, as seen from outside: the command is none of its processes.
struct RunningFabric {
  std::string name;
  bool is_networked = false;
  fabric::Channel agent;

  Result<std::vector<os::Fd>> process_files() const;
  Result<std::vector<IpAddress>> addresses() const;
};

// Which fabrics a command is for. What is empty matches all.
struct Selection {
  std::string name;
  std::string address;
};

// Those of this user in this network namespace.
Result<std::vector<RunningFabric>> find_fabrics(const Selection& selection);

}  // namespace verbena::cli
