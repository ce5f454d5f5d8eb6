#include "local/offer_client.hpp"

#include "local/offer_server.hpp"
#include "os/backoff.hpp"

namespace verbena::local {
namespace {

using namespace std::chrono_literals;
using shm::OfferRing;

// An owner that is polling takes an offer within this time, which is about what the system call would cost.
constexpr auto kPatience = 1500ns;
// One that has taken an offer and has not finished it by then may be waiting for this core.
constexpr auto kSpinning = 50us;

}  // namespace

bool OfferClient::acquire() {
  if (is_held_.exchange(true, std::memory_order_acquire)) return false;
  if (is_owner_likely_to_take() && (is_settled_ || withdraw())) return is_settled_ = false, true;
  is_held_.store(false, std::memory_order_release);
  return false;
}

void OfferClient::release() {
  if (!is_settled_) [[unlikely]] {
    ring_->unclaimed.reset(0);
    withdraw();
  }
  is_held_.store(false, std::memory_order_release);
}

// Only a poll starts to watch a ring, so an owner that never polls costs no wait at all.
bool OfferClient::is_owner_likely_to_take() {
  if (!pause_.is_over()) return false;
  if (ring_ == nullptr && !map_ring()) [[unlikely]]
    return false;
  if (ring_->is_watched.load(std::memory_order_relaxed)) return true;
  if (!tables_.offer_rings_to_watch.contains(slot_)) {
    tables_.offer_rings_to_watch.insert(slot_);
    owner_.tables().has_offer_rings.store(true);
  }
  return false;
}

bool OfferClient::map_ring() {
  const auto mapped = owner_.map<OfferRing>(shm::offer_ring_offset(slot_));
  if (!mapped) return pause_.note_outcome(false), false;
  ring_ = *mapped;
  // Continue where the slot's last holder stopped.
  for (offered_ = ring_->next.load() >> OfferRing::kNumberShift; ring_->has_offer(offered_);) ++offered_;
  tables_.offer_rings_to_watch.erase(slot_);  // It may have died before the owner heard of that.
  return true;
}

std::optional<std::uint64_t> OfferClient::settle(os::Instant since, OfferServer& own_server) {
  for (std::uint64_t seen = read_performed(); seen != offered_;) {
    own_server.serve_small_offers();  // The owner may be waiting for this process in the same way.
    const os::Instant now = os::Clock::now();
    if (const std::uint64_t performed = read_performed(); std::exchange(seen, performed) != performed) since = now;
    if (now - since <= kPatience) continue;
    if (const auto first_withdrawn = withdraw()) return first_withdrawn;
    if (now - since > kOwnerTimeout) return std::nullopt;
    now - since > kSpinning ? os::yield_cpu() : os::relax_cpu();
  }
  is_settled_ = true;
  return offered_;
}

std::optional<std::uint64_t> OfferClient::withdraw() {
  std::uint64_t next = ring_->next.load();
  if ((next & OfferRing::kTaken) != 0 && owner_.presence().is_alive()) return std::nullopt;
  if (!ring_->next.compare_exchange_strong(next, offered_ << OfferRing::kNumberShift)) return std::nullopt;
  is_settled_ = true;
  return std::max(next >> OfferRing::kNumberShift, read_performed());
}

}  // namespace verbena::local
