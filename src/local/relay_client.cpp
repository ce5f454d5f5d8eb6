#include "local/relay_client.hpp"

#include "local/relay_watch.hpp"
#include "os/backoff.hpp"

namespace verbena::local {
namespace {

using namespace std::chrono_literals;
using shm::Relay;

// An owner that is polling answers within this time, which is about what a system call would cost.
constexpr auto kPollerTimeout = 1500ns;
// One that has taken a chunk and has not finished it by then may be waiting for this core.
constexpr auto kSpinning = 50us;

}  // namespace

bool RelayClient::acquire_to_offer(bool may_wake) {
  if (is_held_.exchange(true, std::memory_order_acquire)) return false;
  if (is_owner_likely_to_take(may_wake)) return begin_use(true);
  is_held_.store(false, std::memory_order_release);
  return false;
}

Result<bool> RelayClient::acquire_to_insist() {
  const bool is_taken = is_held_.exchange(true, std::memory_order_acquire);
  is_awaited_.store(is_taken, std::memory_order_relaxed);
  if (is_taken) return false;
  const Status mapped = relay_ == nullptr ? map_relay() : Status{};
  needs_service_thread_ = true;
  if (mapped) return begin_use(false);
  is_held_.store(false, std::memory_order_release);
  return mapped.error();
}

// The owner may still be at work for the last holder.
bool RelayClient::begin_use(bool is_offering) {
  if (!is_settled_ && !withdraw()) return is_held_.store(false, std::memory_order_release), false;
  is_offering_ = is_offering;
  performed_ = published_;
  return true;
}

void RelayClient::release() {
  if (!is_settled_) [[unlikely]] {
    relay_->unclaimed.reset(0);
    withdraw();
  }
  is_held_.store(false, std::memory_order_release);
}

// Only a poll starts to watch a relay, so an owner that never polls costs no wait at all.
bool RelayClient::is_owner_likely_to_take(bool may_wake) {
  if (is_awaited() && is_awaited_.exchange(false)) pause_.note_outcome(false);
  if (!pause_.is_over()) return false;
  if (relay_ == nullptr && !map_relay()) [[unlikely]]
    return pause_.note_outcome(false), false;
  needs_service_thread_ = !relay_->is_watched.load(std::memory_order_relaxed);
  if (!needs_service_thread_) return true;
  if (!tables_.relays_to_watch.contains(slot_)) {
    tables_.relays_to_watch.insert(slot_);
    owner_.tables().watches_relays.store(true);
  }
  return may_wake && may_stage_offers();
}

Status RelayClient::map_relay() {
  VERBENA_TRY_SET(relay_, owner_.map<Relay>(shm::relay_offset(slot_)));
  // Continue where the slot's last holder stopped. It may have died before the owner heard of its wish to be watched.
  for (published_ = relay_->next.load() >> Relay::kNumberShift; relay_->has_chunk(published_);) ++published_;
  tables_.relays_to_watch.erase(slot_);
  return {};
}

bool RelayClient::may_stage_offers() {
  constexpr std::uint64_t kMostPeers = 8;
  if (!staging_permit_) staging_permit_ = Permit::take(stagers_, kMostPeers);
  return static_cast<bool>(staging_permit_);
}

void RelayClient::request_service() const {
  tables_.relays_in_use.insert(slot_);
  owner_.tables().service_requests.fetch_or(shm::kServeRelays);
}

bool RelayClient::look_for_progress() {
  const std::uint64_t performed = relay_->performed.load(std::memory_order_acquire);
  if (performed <= performed_) return false;
  performed_ = performed;
  is_settled_ = performed == published_;
  return true;
}

RelayClient::Wait RelayClient::await(os::RoughInstant since, os::Duration patience, RelayWatch& own_relays) {
  for (bool has_woken = false; !look_for_progress();) {
    own_relays.serve_while_waiting();
    const os::Duration late =
        std::chrono::abs(os::RoughClock::now() - since) - kPollerTimeout - (is_offering_ ? patience : os::Duration{});
    if (late <= os::Duration{}) continue;
    const bool is_over = is_offering_ || !owner_.presence().is_alive() || (relay_->next.load() & Relay::kRefused) != 0;
    if (is_over && withdraw()) return Wait::ended;
    if (!is_offering_ && !std::exchange(has_woken, true)) {
      request_service();
      owner_.wake_service_thread();
    }
    if (late > kOwnerTimeout) return Wait::timed_out;
    has_woken || late > kSpinning ? os::yield_cpu() : os::relax_cpu();
  }
  return Wait::progress;
}

bool RelayClient::withdraw() {
  std::uint64_t next = relay_->next.load();
  if ((next & Relay::kTaken) != 0 && owner_.presence().is_alive()) return false;
  if (!relay_->next.compare_exchange_strong(next, published_ << Relay::kNumberShift)) return false;
  refusal_ = (next & Relay::kRefused) != 0 ? relay_->refusal : Relay::Refusal{};
  look_for_progress();
  is_settled_ = true;
  return true;
}

}  // namespace verbena::local
