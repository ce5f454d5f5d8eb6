#pragma once

#include <atomic>
#include <map>
#include <set>

#include "fabric/channel.hpp"

namespace verbena::fabric {

// What a process holds at its agent, kept so that it can tell a new one. One caller at a time.
class Declarations {
 public:
  Declarations() = default;
  ~Declarations();
  Declarations(const Declarations&) = delete;
  Declarations& operator=(const Declarations&) = delete;

  // Notes a request that the agent has granted, and the file that went with it.
  void record(const protocol::Message& request, const protocol::Answer& answer, os::Fd file);
  // Notes a request that gives something up. That holds even if no agent hears it.
  void withdraw(const protocol::Message& request);

  void keep_udp_port(os::Fd keeper) { udp_port_keeper_ = std::move(keeper); }
  void keep_outboxes(os::Fd file) { outboxes_ = std::move(file); }
  void add_acquaintance(shm::ProcessId process) { acquaintances_.insert(process); }
  void remove_acquaintance(shm::ProcessId process) { acquaintances_.erase(process); }

  Status declare_to(const Channel& agent) const;

  // Safe in a forked child, whatever the parent's other threads were doing.
  void close_files();

 private:
  // The list only grows, and at its head, so it is whole at every moment.
  struct SharedFile {
    SharedFile* next = nullptr;
    std::uint64_t number = 0;
    os::Fd file;  // Empty in an entry that is free.
  };
  void set_file(std::uint64_t number, os::Fd file);

  std::atomic<SharedFile*> files_ = nullptr;
  os::Fd udp_port_keeper_;
  os::Fd outboxes_;
  std::map<std::uint64_t, std::variant<protocol::Bind, protocol::Listen>> leases_;  // A binding precedes its listener.
  std::set<std::pair<GroupName, std::uint32_t>> memberships_;
  std::set<shm::ProcessId> acquaintances_;
};

}  // namespace verbena::fabric
