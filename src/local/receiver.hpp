// A peer's receive queue or SRQ, with the completion ring to its CQ.
#pragma once

#include "device/receive_source.hpp"
#include "local/peer.hpp"

namespace verbena::local {

class Receiver : public device::ReceiveSource {
 public:
  [[gnu::noinline]] static Result<Receiver> open(Peer& peer, std::uint32_t qp_number,
                                                 std::optional<std::uint32_t> xrc_srq = {}) {
    Receiver receiver;
    VERBENA_TRY(xrc_srq ? receiver.open_xrc_srq(peer.view(), *xrc_srq, qp_number)
                        : receiver.open_qp(peer.view(), qp_number));
    VERBENA_TRY_SET(receiver.ring_, peer.ring_to(receiver.cq()));
    receiver.pipe_ = peer.pipe_to(receiver.cq());
    if (receiver.pipe_) {
      const std::scoped_lock locked{receiver.ring_->lock()};
      receiver.ring_->set_pipe(receiver.pipe_);
    }
    return receiver;
  }

  RingWriter& ring() const { return *ring_; }
  const std::shared_ptr<RingWriter>& shared_ring() const { return ring_; }

  shm::RingEntry::Header header_for(std::uint32_t opcode, std::uint32_t send_flags, std::uint32_t length,
                                    std::uint32_t immediate, std::uint32_t source_qp) const {
    return {
        .length = length,
        .immediate = device::kOperations[opcode].receive_flags != 0 ? immediate : 0,
        .qp_number = qp_number(),
        .source_qp = source_qp,
        .srq = static_cast<std::uint16_t>(srq() + 1),
        .srq_request = claim(),
        .opcode = static_cast<std::uint8_t>(opcode),
        .flags = static_cast<std::uint8_t>((send_flags & IBV_SEND_SOLICITED) != 0 ? shm::RingEntry::kSolicited : 0)};
  }
  shm::RingEntry::Header header_for(const SendRequest& request, std::uint32_t source_qp) const {
    return header_for(request.opcode(), request.flags, request.length, request.immediate, source_qp);
  }

 private:
  std::shared_ptr<RingWriter> ring_;
  std::shared_ptr<const ChannelPipe> pipe_;
};

}  // namespace verbena::local
