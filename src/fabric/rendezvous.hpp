// The names by which the processes of a fabric find their agent and hold their slots. A name vanishes with its holder.
// `fabric` is Settings::fabric_key().
#pragma once

#include <set>
#include <string>

#include "base/socket_address.hpp"
#include "fabric/channel.hpp"

namespace verbena::fabric {

// Connects to the fabric's agent and checks its protocol version. ESRCH if none runs, EPIPE if it was just leaving.
Result<Channel> connect_to_agent(const std::string& fabric);

// The fabrics of this user that seem to have an agent. Anyone can take such a name, so it may not be one.
Result<std::set<std::string>> keys_of_running_fabrics();

// The listening socket of a new agent. EADDRINUSE if the fabric has one; two that race may both be refused.
Result<os::Fd> claim_agent_name(const std::string& fabric);

// Where a starter listens (see agent_launcher.hpp). `key` is from starter_key().
std::string starter_name(const std::string& key);
inline Result<os::Fd> claim_starter_name(const std::string& key) { return os::listen_at(starter_name(key)); }

struct SlotClaim {
  std::uint32_t slot = 0;
  os::Fd socket;  // The slot is held for as long as this is open.
};

// If another user has taken every name, the slot comes without one, and only the agent knows whether it is free.
Result<SlotClaim> claim_slot(const std::string& fabric);

// Keeps a second fabric of this user from silently sharing a UDP port. EBUSY if one has claimed it.
Result<os::Fd> claim_udp_port(const IpEndpoint& endpoint);

// Tells whether a slot is held, without disturbing its holder.
class SlotProbe {
 public:
  static Result<SlotProbe> create(const std::string& fabric);
  bool is_held(std::uint32_t slot) const;

 private:
  SlotProbe(std::string fabric, os::Fd probe) : fabric_(std::move(fabric)), probe_(std::move(probe)) {}

  std::string fabric_;
  os::Fd probe_;
};

}  // namespace verbena::fabric
