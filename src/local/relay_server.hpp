// The owner's end of its relays. Thread-safe.
#pragma once

#include "base/lock_rank.hpp"
#include "device/own_process.hpp"
#include "device/page_check.hpp"
#include "os/biased_lock.hpp"
#include "shm/relay.hpp"

namespace verbena::local {

class RelayServer {
 public:
  RelayServer(const device::OwnProcess& process, device::AddressSpace& memory, shm::LocalTables& tables)
      : process_(process), memory_(memory), tables_(tables), pages_(memory) {}

  void serve();
  // For a thread that is waiting for a peer, which may be waiting for this process.
  void serve_if_asked();

 private:
  void serve(shm::Relay& relay);
  shm::RelayChunk::Answer perform(shm::RelayChunk& chunk, std::byte* data);

  const device::OwnProcess& process_;
  const device::AddressSpace& memory_;
  shm::LocalTables& tables_;
  Mutex<LockRank::relay_server, os::BiasedLock> lock_;
  device::PageCheck pages_;
};

}  // namespace verbena::local
