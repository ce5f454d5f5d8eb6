// The owner's end of its offer rings. Only the program's own polls and posts serve them, and only a few at a time, so
// that an empty poll stays cheap. Thread-safe.
#pragma once

#include "device/page_check.hpp"
#include "local/peer.hpp"
#include "shm/offer_ring.hpp"

namespace verbena::local {

class OfferServer {
 public:
  OfferServer(Peers& peers, device::AddressSpace& memory, shm::LocalTables& tables);

  shm::ProcessId process_id() const { return process_.id(); }

  // Call it while Tables::has_offer_rings is set. Returns whether there was an offer.
  bool serve();
  // For a thread that is waiting for a peer. It leaves shared copies, which would take it long.
  void serve_small_offers() { serve_watched(false); }

 private:
  static constexpr std::uint32_t kMostWatched = 8;

  // A thread has to set `is_busy` before it changes anything else.
  struct Watch {
    std::atomic<shm::OfferRing*> ring{nullptr};
    std::atomic<os::Instant> gathering_until{};  // Not zero while the ring is left alone, for a batch to gather.
    std::atomic<bool> is_busy{false};
    os::Instant last_served;
    os::Instant pages_checked;
    std::optional<device::PageCheck> pages;
  };

  bool serve_watched(bool shares_copies);
  [[gnu::noinline]] void serve(Watch& watch, shm::OfferRing& ring, std::uint64_t first, bool shares_copies);
  std::uint64_t perform_alike(Watch& watch, shm::OfferRing& ring, std::uint64_t first, std::uint64_t end);
  bool perform(Watch& watch, shm::OfferRing& ring, shm::Offer& offer);
  [[gnu::noinline]] bool share_copy(const shm::Offer& offer, shm::UnclaimedBytes& unclaimed);
  [[gnu::noinline]] void review();
  void stop_watching_idle_rings();
  void watch(std::uint32_t slot);

  std::atomic<std::uint32_t> watched_{0};  // A bit for each of `watches_` that has a ring.
  std::array<Watch, kMostWatched> watches_;
  std::atomic<bool> is_reviewing_{false};
  os::Instant last_search_for_idle_;
  const device::OwnProcess& process_;
  Peers& peers_;
  shm::LocalTables& tables_;
};

}  // namespace verbena::local
