// Finds the fabrics that are running, for `verbena stat` and `verbena fault`.
#pragma once

#include <string>
#include <vector>

#include "fabric/channel.hpp"

namespace verbena::cli {

// The command asks the fabric's agent, and does not join the fabric.
struct RunningFabric {
  std::string name;
  bool is_networked = false;
  fabric::Channel agent;

  Result<std::vector<os::Fd>> process_files() const;
  Result<std::vector<IpAddress>> addresses() const;
};

// Which fabrics a command is for. An empty field matches all.
struct Selection {
  std::string name;
  std::string address;
};

// Those of this user in this network namespace.
Result<std::vector<RunningFabric>> find_fabrics(const Selection& selection);

}  // namespace verbena::cli
