#pragma once

#include "device/device.hpp"
#include "device/page_check.hpp"
#include "local/relay.hpp"
#include "os/biased_lock.hpp"

namespace verbena::local {

// The owner's end of its relays. Thread-safe.
class RelayServer {
 public:
  RelayServer(device::Device& device, LocalTables& tables)
      : device_(device), tables_(tables), pages_(device.memory_map(), device.view().file_id()) {}

  void serve();
  // For a thread that is waiting for a peer, which may be waiting for this process.
  void serve_if_asked();

 private:
  void serve(Relay& relay);
  RelayChunk::Answer perform(RelayChunk& chunk, std::byte* data);

  device::Device& device_;
  LocalTables& tables_;
  os::BiasedLock lock_;
  device::PageCheck pages_;
};

}  // namespace verbena::local
