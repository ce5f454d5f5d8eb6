#pragma once

#include "device/device.hpp"
#include "device/page_check.hpp"
#include "os/biased_lock.hpp"
#include "shm/relay.hpp"

namespace verbena::local {

// The owner's end of its relays. Thread-safe.
class RelayServer {
 public:
  RelayServer(device::Device& device, shm::LocalTables& tables)
      : device_(device), tables_(tables), pages_(device.memory_map(), device.view().file_id()) {}

  void serve();
  // For a thread that is waiting for a peer, which may be waiting for this process.
  void serve_if_asked();

 private:
  void serve(shm::Relay& relay);
  shm::RelayChunk::Answer perform(shm::RelayChunk& chunk, std::byte* data);

  device::Device& device_;
  shm::LocalTables& tables_;
  os::BiasedLock lock_;
  device::PageCheck pages_;
};

}  // namespace verbena::local
