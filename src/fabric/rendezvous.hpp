#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "base/result.hpp"
#include "fabric/channel.hpp"
#include "os/fd.hpp"

// The abstract socket names by which the processes of a fabric find their agent and hold their slots. Such a name
// belongs to a network namespace, and vanishes with its holder. `fabric` is Settings::fabric_key().
namespace verbena::fabric {

// Whether the other end of a connection is of this user.
bool is_own_user(int socket);

// Connects to the fabric's agent and checks its protocol version. ESRCH if none runs, EPIPE if it was just leaving.
Result<Channel> connect_to_agent(const std::string& fabric);

// Those of this user that seem to have an agent. Anyone can take such a name.
Result<std::set<std::string>> keys_of_running_fabrics();

// The listening socket of a new agent. EADDRINUSE if the fabric has one; two that race may both be refused.
Result<os::Fd> claim_agent_name(const std::string& fabric);

// The listening socket of a starter, and a connection to one. `key` is from starter_key().
Result<os::Fd> claim_starter_name(const std::string& key);
Result<os::Fd> connect_to_starter(const std::string& key);

struct SlotClaim {
  std::uint32_t slot = 0;
  os::Fd socket;  // The slot is held for as long as this is open.
};

// Another user can take every name. The slot then comes without a socket, and only the agent knows whether it is free.
Result<SlotClaim> claim_slot(const std::string& fabric);

// A second fabric of this user would join a port's SO_REUSEPORT group silently. EBUSY if one has claimed the port.
Result<os::Fd> claim_udp_port(const IpEndpoint& endpoint);

// Tells whether a slot is held, without disturbing its holder.
class SlotProbe {
 public:
  static Result<SlotProbe> create(const std::string& fabric);
  bool is_held(std::uint32_t slot) const;

 private:
  SlotProbe(std::string fabric, os::Fd socket) : fabric_(std::move(fabric)), socket_(std::move(socket)) {}

  std::string fabric_;
  os::Fd socket_;
};

}  // namespace verbena::fabric
