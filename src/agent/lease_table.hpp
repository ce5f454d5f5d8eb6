// The fabric's bound ports and its listeners, with Linux's rules for a clash. Each is a lease, which a process holds
// under a handle of its own choosing until it releases it or dies.
#pragma once

#include <map>
#include <set>

#include "agent/protocol.hpp"
#include "fabric/announcement.hpp"

namespace verbena::agent {

class LeaseTable {
 public:
  static constexpr std::uint16_t kFirstEphemeralPort = 32768;
  static constexpr std::uint16_t kEphemeralPorts = 61000 - kFirstEphemeralPort;

  // What a process held under an earlier agent is restored without a check, since it cannot be told to let go.
  enum class Claim : bool { fresh, restored };

  struct Outcome {
    int error = 0;
    std::uint16_t port = 0;         // The one that a binding got.
    std::uint32_t holder_slot = 0;  // Whose lease is in the way.
  };

  explicit LeaseTable(std::uint64_t seed) : rover_(seed % kEphemeralPorts) {}

  Outcome bind(std::uint32_t slot, protocol::Bind request, Claim claim);
  Outcome listen(std::uint32_t slot, const protocol::Listen& request, Claim claim);
  void release(std::uint32_t slot, std::uint64_t handle);
  void release_all(std::uint32_t slot);

  std::optional<std::uint32_t> listener_for(std::uint64_t network, std::uint64_t service_id,
                                            std::span<const std::uint8_t> private_data) const;
  // One of the RDMA CM, on whatever address.
  bool has_bound_listener(std::uint64_t network, std::uint64_t service_id) const;
  std::set<std::uint32_t> listening_slots() const;
  std::pair<std::uint32_t, protocol::ListenerInfo> listener_at(std::uint32_t position) const;  // And its slot.
  // Those of the first `count` that are in `network`.
  std::vector<fabric::Announcement::Listener> first_listeners(std::size_t count, std::uint64_t network) const;
  std::uint64_t listener_changes() const { return listener_changes_; }

 private:
  struct Binding {
    std::uint32_t slot;
    protocol::Bind bound;
  };
  struct Listener {
    std::uint32_t slot;
    protocol::Listen listen;
    std::optional<protocol::Bind> bound;
  };
  using Bindings = std::multimap<std::uint64_t, Binding>;    // By the service id of the port.
  using Listeners = std::multimap<std::uint64_t, Listener>;  // By service id.
  using Leases =
      std::map<std::pair<std::uint32_t, std::uint64_t>, std::variant<Bindings::iterator, Listeners::iterator>>;

  Outcome check_port(const protocol::Bind& wanted, const Binding* except = nullptr) const;
  Outcome find_free_port(protocol::Bind wanted);
  Outcome check_listener(const Listener& wanted, const Binding* binding) const;
  Binding* binding_of(std::uint32_t slot, std::uint64_t handle);
  Leases::iterator erase(Leases::iterator lease);

  Bindings bindings_;
  Listeners listeners_;
  Leases leases_;  // By slot and handle.
  std::uint32_t rover_;
  std::uint64_t listener_changes_ = 0;
};

}  // namespace verbena::agent
