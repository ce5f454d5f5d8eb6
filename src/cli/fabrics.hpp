// Finds the fabrics that are running, for `verbena stat` and `verbena fault`.
#pragma once

#include <string>
#include <vector>

#include "fabric/channel.hpp"
#include "os/notifier.hpp"

namespace verbena::cli {

// The command asks the fabric's agent, and does not join the fabric.
struct RunningFabric {
  std::string name;  // Of a shared fabric, its directory.
  bool is_networked = false;
  bool is_shared = false;
  fabric::Channel agent;

  Result<std::vector<os::Fd>> process_files() const;
  Result<std::vector<IpAddress>> addresses() const;  // None if it is shared: each process has its own.
  Result<os::NotifierClient> notifier_client_for(shm::ProcessId process) const;
};

// Which fabrics a command is for. An empty field matches all.
struct Selection {
  std::string name;
  std::string address;
  std::string directory;  // That of --share. It takes the place of the others.
};

// The one in the directory, or else those of this user in this network namespace.
Result<std::vector<RunningFabric>> find_fabrics(const Selection& selection);

}  // namespace verbena::cli
