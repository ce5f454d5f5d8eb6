// The owner's end of its relays: it performs their chunks. Thread-safe.
#pragma once

#include "base/lock_rank.hpp"
#include "device/page_check.hpp"
#include "local/peer.hpp"
#include "os/biased_lock.hpp"
#include "shm/relay.hpp"

namespace verbena::local {

class RelayServer {
 public:
  RelayServer(Peers& peers, device::AddressSpace& memory, shm::LocalTables& tables)
      : process_(peers.self()), peers_(peers), memory_(memory), tables_(tables), pages_(memory) {}

  // Serves the relays whose requesters insist.
  [[gnu::noinline]] void serve();
  void serve_if_asked();
  // Frees the memory of a dead requester's relay.
  void forget(shm::ProcessId requester);

  // The number of the chunk that waits for the owner, if one does.
  static std::optional<std::uint64_t> find_chunk(shm::Relay& relay) {
    const std::uint64_t next = relay.next.load(std::memory_order_relaxed), number = next >> shm::Relay::kNumberShift;
    return next == number << shm::Relay::kNumberShift && relay.has_chunk(number) ? std::optional{number} : std::nullopt;
  }
  // Performs that chunk and those that are there behind it, unless another thread or the requester is quicker. Returns
  // whether they are part of a stream of small WRITEs.
  [[gnu::noinline]] bool serve_from(shm::Relay& relay, std::uint64_t first, device::PageCheck& pages,
                                    bool shares_copies);

 private:
  using Refusal = shm::Relay::Refusal;

  Refusal perform_alike(shm::Relay& relay, std::uint64_t& number, std::uint64_t end, device::PageCheck& pages);
  Refusal perform(shm::Relay& relay, std::uint64_t number, device::PageCheck& pages);
  bool is_still_allowed(const shm::RelayChunk& chunk, device::Buffer& buffer) const;
  [[gnu::noinline]] Refusal perform_on_changed_pages(const shm::Access& access, const device::Buffer& buffer,
                                                     std::byte* bytes, device::PageCheck& pages) const;
  [[gnu::noinline]] bool share_copy(const shm::RelayChunk& chunk, shm::UnclaimedBytes& unclaimed);

  const device::OwnProcess& process_;
  Peers& peers_;
  const device::AddressSpace& memory_;
  shm::LocalTables& tables_;
  Mutex<LockRank::relay_server, os::BiasedLock> lock_;  // For `pages_`.
  device::PageCheck pages_;
};

}  // namespace verbena::local
