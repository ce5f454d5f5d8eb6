#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "agent/fd_store.hpp"
#include "fabric/protocol.hpp"
#include "os/linux/descriptors.hpp"
#include "os/mapping.hpp"
#include "udp/socket.hpp"

namespace verbena::agent {

constexpr std::uint32_t slot_of_qp(std::uint32_t qp_number) { return qp_number >> (24 - shm::kSlotBits); }

// The fabric's UDP port: a SO_REUSEPORT group on each address, steered by the slot in the destination QP number.
//
// A seat is the socket at one index of every group. Seat 0 is the agent's, and gets whatever has no other. Closing a
// socket would renumber its group, so seats are reused, and all that the port is made of lies in a vault that every
// process keeps. Killing the agent therefore changes nothing, and its successor carries on from the vault.
class SharedPort {
 public:
  using Sockets = std::vector<udp::Socket>;  // In the order of the addresses.

  SharedPort(const config::Settings& settings, std::span<const fabric::GidEntry> addresses);

  // One of these first. After an error the object is of no use.
  Status open();  // EBUSY if another fabric has the port, EADDRINUSE if anything else does.
  Status reopen(os::Fd handle);

  Status assign(shm::ProcessId process);  // Harmless if it has one.
  void unassign_if(const std::function<bool(shm::ProcessId)>& is_gone);

  // When the fabric ends. gVisor never frees the descriptors that lie in a closed socket's queue.
  void release() const { store_->empty(); }

  int handle() const { return store_->handle(); }
  Sockets& own_sockets() { return sockets_[0]; }
  const Sockets* sockets_of(shm::ProcessId process) const;
  std::uint32_t failed_address() const { return failed_address_; }  // In the last error, by its index.

 private:
  static constexpr std::size_t kMaxIndexes = 1 + fabric::protocol::ShareUdpPort::kMaxProcesses;

  std::span<shm::ProcessId> holders() const { return {holders_.as<shm::ProcessId>(), sockets_.size()}; }
  Status map_holders(const os::Fd& file);
  Status add_sockets();
  Status steer() const;

  const config::Instruments& instruments_;
  std::vector<IpEndpoint> endpoints_;
  std::optional<FdStore> store_;  // The file of the holders and the claims on the port; then each seat.
  os::Mapping holders_;           // By seat.
  std::vector<Sockets> sockets_;
  std::uint32_t failed_address_ = 0;
};

}  // namespace verbena::agent
