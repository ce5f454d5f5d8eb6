// This process's end of its relay to one peer. One QP at a time acquires it, and only that one may use it.
#pragma once

#include <optional>

#include "base/permit.hpp"
#include "device/buffers.hpp"
#include "local/form_chooser.hpp"
#include "local/offer_pause.hpp"
#include "os/clock.hpp"
#include "shm/process_view.hpp"
#include "shm/relay.hpp"

namespace verbena::local {

class RelayWatch;

// An owner that has not done its part by then is stopped or has no core, and the request waits like any other.
inline constexpr auto kOwnerTimeout = std::chrono::microseconds{200};

class RelayClient {
 public:
  enum class Wait : std::uint8_t {
    progress,  // More chunks have been performed.
    ended,     // Those that have not been are withdrawn.
    timed_out
  };

  RelayClient(shm::ProcessView& owner, shm::LocalTables& tables, std::uint32_t own_slot, Permit::Count& stagers)
      : owner_(owner), tables_(tables), slot_(own_slot), stagers_(stagers) {}

  // Both return false while another QP holds it. The first also does if the owner is unlikely to take an offer.
  // With `may_wake`, an owner that is not polling is offered the work on its service thread.
  bool acquire_to_offer(bool may_wake = false);
  Result<bool> acquire_to_insist();
  // Withdraws what it can. A chunk that the owner has taken is still performed, like a packet on a wire.
  void release();
  bool is_offering() const { return is_offering_; }
  bool needs_service_thread() const { return needs_service_thread_; }
  bool is_awaited() const { return is_awaited_.load(std::memory_order_relaxed); }  // By a QP that has no other way.

  shm::Relay& relay() const { return *relay_; }
  // Staging keeps a MiB of the owner's memory in use, so a process stages its offers to only a few peers.
  bool may_stage_offers();
  FormChooser& form_chooser() { return form_chooser_; }

  // The holder's chunks below performed() are done, as far as it has looked. The next one gets the number published().
  std::uint64_t performed() const { return performed_; }
  std::uint64_t published() const { return published_; }
  // Begins the next chunk. The caller adds what its kind and form need, and publishes it.
  shm::RelayChunk& prepare(const shm::QueueRef& via, shm::Access::Kind kind, shm::RelayChunk::Form form,
                           const device::Buffer& remote) const {
    shm::RelayChunk& chunk = relay_->chunk(published_);
    chunk.key = remote.key;
    chunk.address = remote.address;
    chunk.via = via;
    chunk.length = remote.length;
    chunk.kind = kind;
    chunk.form = form;
    chunk.is_offer = is_offering_;
    return chunk;
  }
  // Unless it `is_counted`, it is the holder's only chunk.
  void publish(bool is_counted) {
    shm::RelayChunk& chunk = relay_->chunk(published_);
    chunk.is_counted = is_counted;
    chunk.stamp.store(++published_, std::memory_order_release);
    is_settled_ = false;
    if (is_counted) relay_->counted.store(published_, std::memory_order_release);
    prefetch_to_write(&relay_->chunk(published_ + kWriteAhead));
    if (needs_service_thread_) request_service();
  }

  // Whether performed() has grown.
  bool look_for_progress();
  // Call it without a guard. Offers are withdrawn once nothing has happened from `since` for `patience`, beyond the
  // time that a polling owner needs to see them.
  Wait await(os::RoughInstant since, os::Duration patience, RelayWatch& own_relays);
  // False if the owner is at work on a chunk.
  [[gnu::noinline]] bool withdraw();
  // After the chunks were withdrawn: why the owner refused chunk number performed(), if it did.
  shm::Relay::Refusal refusal() const { return refusal_; }

  // Whether the owner took an offer, which decides when acquire_to_offer() next succeeds.
  void note_outcome(bool was_taken) { pause_.note_outcome(was_taken); }

 private:
  static constexpr std::uint32_t kWriteAhead = 12;

  bool is_owner_likely_to_take(bool may_wake);
  bool begin_use(bool is_offering);
  [[gnu::noinline]] Status map_relay();
  void request_service() const;

  shm::ProcessView& owner_;
  shm::LocalTables& tables_;
  std::uint32_t slot_;
  Permit::Count& stagers_;
  std::atomic<bool> is_held_{false};
  std::atomic<bool> is_awaited_{false};
  bool is_offering_ = false;
  bool needs_service_thread_ = false;
  bool is_settled_ = false;  // Every chunk is known to be performed or withdrawn.
  shm::Relay* relay_ = nullptr;
  std::uint64_t published_ = 0;
  std::uint64_t performed_ = 0;
  shm::Relay::Refusal refusal_;
  OfferPause pause_;
  FormChooser form_chooser_;
  Permit staging_permit_;
};

}  // namespace verbena::local
