#include "local/offered_arrival.hpp"

#include "device/quiet_senders.hpp"
#include "os/backoff.hpp"

namespace verbena::local {

// Deregistration drains the rings, but taking back a window does not, and an SRQ's request cannot be given back.
bool OfferedArrival::offer(Receiver& receiver, const device::SendContext& context, const SendRequest& request,
                           const device::Buffer& remote, const device::Buffers& local) {
  if ((request.flags & IBV_SEND_SIGNALED) != 0 || context.signals_all || remote.length > kMostBytes ||
      remote.record->rkey.load() != remote.key || receiver.srq() != shm::QpRecord::kNoSrq) {
    return false;
  }
  RingWriter& ring = receiver.ring();
  if (!ring.is_armed() || !pause_.is_over() || !context.quiet_senders->are_requests_dense()) return false;
  shm::RingEntry::Header header = receiver.header_for(request, context.number);
  header.flags |= shm::RingEntry::kHasPayload | shm::RingEntry::kOfferedWrite;
  const std::scoped_lock locked{ring.lock()};
  if (receiver.next({}) == nullptr || !ring.has_room(header)) return false;
  entry_ = ring.produced();
  ring.entry(entry_).write = {remote.address, remote.key};
  ring.publish(header, [&](std::byte* to) { local.gather(to); });
  receiver.consume(/*is_only_sender=*/true);
  receiver_ = &receiver;
  has_waited_ = false;
  return true;
}

OfferOutcome OfferedArrival::take_outcome(const Peer& peer, const shm::QueueRef& via) {
  const OfferOutcome outcome = is_placed() ? OfferOutcome::performed : try_to_withdraw(peer, via);
  if (outcome == OfferOutcome::in_flight) return outcome;
  pause_.note_outcome(outcome == OfferOutcome::performed);
  end();
  return outcome;
}

OfferOutcome OfferedArrival::try_to_withdraw(const Peer& peer, const shm::QueueRef& via) {
  const device::HazardGuard guard{peer.accessor(), via.queue, device::kNoKey};
  // A QP that is reset drains its rings first, and they may now be another's.
  if (peer.view().status_of(via.queue).epoch != via.epoch) return OfferOutcome::performed;
  const std::scoped_lock locked{receiver_->ring().lock()};  // Another QP may reuse the entry once it is consumed.
  if (is_placed()) return OfferOutcome::performed;
  if (!receiver_->ring().entry(entry_).write.claim() && peer.presence().is_alive()) return OfferOutcome::in_flight;
  receiver_->give_back();
  return OfferOutcome::withdrawn;
}

void OfferedArrival::settle() {
  if (std::exchange(has_waited_, true)) return;
  const os::Instant deadline = os::Clock::now() + kOwnerTimeout;
  for (os::Backoff backoff; !is_placed() && os::Clock::now() < deadline;) backoff.pause();
}

}  // namespace verbena::local
