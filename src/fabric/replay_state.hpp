// What a process holds at its agent, kept so that it can be replayed to a new agent. One caller at a time.
#pragma once

#include <map>
#include <set>

#include "fabric/channel.hpp"

namespace verbena::fabric {

class ReplayState {
 public:
  explicit ReplayState(const std::optional<GidTable>& assigned_addresses) : assigned_addresses_(assigned_addresses) {}

  // Notes a request that the agent has granted, and the file that went with it.
  void record(const protocol::Message& request, const protocol::Answer& answer, os::Fd file);
  // Notes a request that gives something up, or reports addresses. That counts even if no agent receives it.
  void withdraw(const protocol::Message& request);

  void keep_udp_port(os::Fd handle) { udp_port_ = std::move(handle); }
  void keep_outboxes(os::Fd file) { outboxes_ = std::move(file); }
  void watch_peer(shm::ProcessId process) { watched_peers_.insert(process); }
  void unwatch_peer(shm::ProcessId process) { watched_peers_.erase(process); }

  Status replay_to(const Channel& agent) const;

 private:
  std::optional<GidTable> assigned_addresses_;
  std::map<std::uint64_t, os::Fd> files_;
  os::Fd udp_port_;
  os::Fd outboxes_;
  std::map<std::uint64_t, std::variant<protocol::Bind, protocol::Listen>> leases_;  // A binding precedes its listener.
  std::set<std::pair<GroupName, std::uint32_t>> memberships_;
  std::set<shm::ProcessId> watched_peers_;
};

}  // namespace verbena::fabric
