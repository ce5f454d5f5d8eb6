// An unsignalled WRITE with immediate data whose bytes a QP has left in the completion ring, for an owner that its
// event is about to wake. That saves the system call. The request is in flight until the owner has placed the bytes. If
// something has to follow it sooner, or the owner does not come, it is withdrawn and the QP executes it again.
#pragma once

#include "local/offer_pause.hpp"
#include "local/receiver.hpp"

namespace verbena::local {

class OfferedArrival {
 public:
  bool is_open() const { return receiver_ != nullptr; }

  // Call it under the guard that `remote` was checked under. False if the request has to go the usual way.
  bool offer(Receiver& receiver, const device::SendContext& context, const SendRequest& request,
             const device::Buffer& remote, const device::Buffers& local);

  // After `withdrawn` the peer has its receive request back.
  OfferOutcome take_outcome(const Peer& peer, const shm::QueueRef& via);
  // Waits briefly for an owner that is placing the bytes.
  void settle();
  // The owner still places the bytes, as it would those of a packet on a wire.
  void end() { receiver_ = nullptr; }

 private:
  static constexpr std::uint32_t kMostBytes = 8 << 10;

  bool is_placed() const { return static_cast<std::int32_t>(receiver_->ring().read_consumed() - entry_) > 0; }
  OfferOutcome try_to_withdraw(const Peer& peer, const shm::QueueRef& via);

  Receiver* receiver_ = nullptr;
  std::uint32_t entry_ = 0;
  bool has_waited_ = false;
  OfferPause pause_;
};

}  // namespace verbena::local
