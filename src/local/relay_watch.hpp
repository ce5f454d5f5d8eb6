// The relays that the program's polls look at unasked, for offers. They are few, so that an empty poll stays cheap, and
// one that has been idle gives up its place. Thread-safe.
#pragma once

#include "local/relay_server.hpp"

namespace verbena::local {

class RelayWatch {
 public:
  RelayWatch(RelayServer& server, const device::OwnProcess& process, device::AddressSpace& memory,
             shm::LocalTables& tables);

  // For a poll, while Tables::watches_relays is set. Returns whether there was a chunk.
  bool serve();
  // For a thread that is waiting for a peer, which may be waiting for this process. It takes no shared copy, which
  // would need a second guard at that peer.
  void serve_while_waiting() {
    serve_watched(false);
    server_.serve_if_asked();
  }

 private:
  static constexpr std::uint32_t kMostWatched = 8;

  // A thread has to set `is_busy` before it changes anything else.
  struct Watch {
    std::atomic<shm::Relay*> relay{nullptr};
    std::atomic<os::RoughInstant> gathering_until{};  // Not zero while the relay is left alone, for a batch to gather.
    std::atomic<bool> is_busy{false};
    os::RoughInstant last_served;
    os::RoughInstant pages_checked;
    std::optional<device::PageCheck> pages;
  };

  bool serve_watched(bool shares_copies);
  [[gnu::noinline]] void serve(Watch& watch, shm::Relay& relay, std::uint64_t first, bool shares_copies);
  [[gnu::noinline]] void review();
  void drop_idle_relays();
  void add(std::uint32_t slot);

  std::atomic<std::uint32_t> watched_{0};  // A bit for each of `watches_` that has a relay.
  std::array<Watch, kMostWatched> watches_;
  std::atomic<bool> is_reviewing_{false};
  os::RoughInstant last_search_for_idle_;
  RelayServer& server_;
  const device::OwnProcess& process_;
  shm::LocalTables& tables_;
};

}  // namespace verbena::local
