// The rendezvous of one user's processes in one network namespace, and the other names that they take there. A name
// vanishes with its holder. `key` is Settings::fabric_key().
#pragma once

#include <set>
#include <string>
#include <vector>

#include "base/socket_address.hpp"
#include "fabric/rendezvous.hpp"

namespace verbena::fabric {

Result<std::unique_ptr<Rendezvous>> open_named_rendezvous(const std::string& key);

// The fabrics of this user that seem to have an agent. Anyone can take such a name, so it may not be one.
Result<std::set<std::string>> keys_of_running_fabrics();

struct HeldSlot {
  std::uint32_t user = 0;
  std::uint32_t slot = 0;
  std::string key;
};
std::vector<HeldSlot> held_slots();  // Those of all users, as far as the names tell.

// Where a starter listens (see agent_launcher.hpp). `key` is from starter_key().
std::string starter_name(const std::string& key);
inline Result<os::Fd> claim_starter_name(const std::string& key) { return os::listen_at(starter_name(key)); }

// Keeps a second fabric of this user from silently sharing a UDP port. EBUSY if one has claimed it.
Result<os::Fd> claim_udp_port(const IpEndpoint& endpoint);

}  // namespace verbena::fabric
