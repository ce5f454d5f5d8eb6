// The small WRITEs that a QP has offered to a polling owner without waiting for each. They are in flight until the
// owner has performed them. Those that it has not are withdrawn, and the QP executes them again.
#pragma once

#include "local/relay_client.hpp"

namespace verbena::local {

class WriteStream : Immovable {
 public:
  ~WriteStream() { end(); }

  bool is_open() const { return relay_ != nullptr; }
  std::uint32_t size() const { return is_open() ? relay_->published() - oldest_ : 0; }

  // Call it for each small WRITE, with the count of its CQ's polls. Only a burst of them is worth a stream: a lone one
  // may be all that the program posts before it waits for an answer, without another call that could withdraw it.
  bool is_wanted(std::uint32_t polls_before) {
    burst_ = std::exchange(polls_before_, polls_before) == polls_before ? burst_ + 1 : 0;
    return is_open() || burst_ >= kLeastBurst;
  }
  bool offer(RelayClient& relay, const shm::QueueRef& via, const device::Buffer& remote, const device::Buffers& local) {
    if (is_open() ? is_ending_ || size() == shm::Relay::kChunks || relay.is_awaited() : !open(relay)) return false;
    local.gather(relay.prepare(via, shm::Access::Kind::write, shm::RelayChunk::Form::in_chunk, remote).bytes.data());
    relay.publish(/*is_counted=*/true);
    return true;
  }

  // Of the oldest WRITE. After `withdrawn`, which holds for all size() of them, call end(). Asking the owner takes a
  // cache line from it, so a post does not.
  OfferOutcome take_outcome(bool asks_owner) {
    if (oldest_ == relay_->performed() && asks_owner && !is_ending_) ask_owner();
    if (oldest_ == relay_->performed()) return is_ending_ ? OfferOutcome::withdrawn : OfferOutcome::in_flight;
    if (++oldest_ == relay_->published()) end();
    return OfferOutcome::performed;
  }
  // Waits briefly, until every WRITE has an outcome.
  void settle(RelayWatch& own_relays);
  void end();

 private:
  static constexpr std::uint32_t kLeastBurst = 2;

  bool open(RelayClient& relay);
  void ask_owner();
  void note_settled();

  RelayClient* relay_ = nullptr;
  std::uint64_t oldest_ = 0;
  bool is_ending_ = false;  // Those that are not performed are withdrawn.
  bool has_waited_ = false;
  std::uint32_t polls_before_ = 0;
  std::uint32_t burst_ = 0;
  os::Instant last_progress_;
  os::Instant barred_until_;
};

}  // namespace verbena::local
