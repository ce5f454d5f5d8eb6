// This process's end of its offer ring to one peer. One QP at a time acquires it, and only that one may use it.
#pragma once

#include <optional>

#include "device/buffers.hpp"
#include "local/offer_pause.hpp"
#include "os/clock.hpp"
#include "shm/offer_ring.hpp"
#include "shm/process_view.hpp"

namespace verbena::local {

class OfferServer;

enum class OfferOutcome : std::uint8_t { performed, in_flight, withdrawn };

// An owner that has not done its part by then is stopped or has no core, and the request waits like any other.
inline constexpr auto kOwnerTimeout = std::chrono::microseconds{200};

class OfferClient {
 public:
  OfferClient(shm::ProcessView& owner, shm::LocalTables& tables, std::uint32_t own_slot)
      : owner_(owner), tables_(tables), slot_(own_slot) {}

  // False if another QP holds it, or if the owner is unlikely to take an offer.
  bool acquire();
  // Withdraws what it can. An offer that the owner has taken is still performed, like a packet on a wire.
  void release();

  // The number that the next offer will get.
  std::uint64_t offered() const { return offered_; }
  // Begins the next offer. The caller adds what its kind needs, and publishes it.
  shm::Offer& prepare(const shm::QueueRef& via, shm::Access::Kind kind, const device::Buffer& remote) const {
    shm::Offer& offer = ring_->offer(offered_);
    offer.key = remote.key;
    offer.address = remote.address;
    offer.via = via;
    offer.length = remote.length;
    offer.kind = kind;
    return offer;
  }
  // The caller settles this offer before it makes another.
  void publish() { stamp(false); }
  void publish_in_stream() {
    stamp(true);
    ring_->streamed.store(offered_, std::memory_order_release);
    prefetch_to_write(&ring_->offer(offered_ + kWriteAhead));
  }
  shm::UnclaimedBytes& unclaimed() const { return ring_->unclaimed; }

  // The holder's offers below this number have been performed.
  std::uint64_t read_performed() const { return ring_->performed.load(std::memory_order_acquire); }
  const std::byte* answer() const { return ring_->answer.data(); }
  // Waits until every offer is performed or withdrawn, and returns the number of the first that is not performed. Empty
  // if the owner has taken an offer and has not finished it soon after `since`. Call it without a guard.
  std::optional<std::uint64_t> settle(os::Instant since, OfferServer& own_server);
  // Like settle, without waiting.
  std::optional<std::uint64_t> withdraw();

  // Whether the owner took its share, which decides when acquire() next succeeds.
  void note_outcome(bool was_taken) { pause_.note_outcome(was_taken); }

 private:
  static constexpr std::uint32_t kWriteAhead = 12;

  void stamp(bool is_streamed) {
    shm::Offer& offer = ring_->offer(offered_);
    offer.is_streamed = is_streamed;
    offer.stamp.store(++offered_, std::memory_order_release);
  }
  bool is_owner_likely_to_take();
  [[gnu::noinline]] bool map_ring();

  shm::ProcessView& owner_;
  shm::LocalTables& tables_;
  std::uint32_t slot_;
  std::atomic<bool> is_held_{false};
  shm::OfferRing* ring_ = nullptr;
  std::uint64_t offered_ = 0;
  bool is_settled_ = false;
  OfferPause pause_;
};

}  // namespace verbena::local
