// Finds the QP that a packet is for, checks that the QP may accept it, and hands it over. Needs the WireContext's lock.
#pragma once

#include "roce/responder_context.hpp"

namespace verbena::roce {

class Dispatcher {
 public:
  explicit Dispatcher(WireContext& wire_context)
      : wire_(wire_context), device_(wire_context.device()), xrc_claims_(device_) {}

  enum class Origin : std::uint8_t { poll, socket, forwarded };
  void begin_batch(Origin origin, os::Instant now);
  void dispatch(const udp::Received& received);
  // Called for each QP that is attached to the packet's multicast group.
  void dispatch_to(std::uint32_t qp_number, const udp::Received& received);

  XrcClaims& xrc_claims() { return xrc_claims_; }

 private:
  void drop(shm::Counter why) const { wire_.counters().add(why); }
  // Also reports the drop, for one that shows a mistake in a program.
  [[gnu::cold, gnu::noinline]] void drop(shm::Counter counter, const udp::Received& received, const Error& why) const;
  void forward(std::uint32_t slot, const udp::Received& received) const;
  void dispatch_to_qp(const std::shared_ptr<shm::ProcessView>& home, std::uint32_t number,
                      const udp::Received& received);
  void take_request(const DestinationQp& qp, const udp::Received& received);
  void take_xrc_request(const DestinationQp& qp, shm::ResponderRecord& record, const udp::Received& received);
  bool acquire(shm::ResponderRecord& record) const;
  void take_datagram(const DestinationQp& qp, const udp::Received& received) const;
  void answer_congestion_mark(const DestinationQp& qp, const udp::Received& received) const;
  void take_cnp(const DestinationQp& qp, const udp::Received& received) const;
  void take_marker(const DestinationQp& qp, const udp::Received& received) const;

  WireContext& wire_;
  const DeviceParts& device_;
  XrcClaims xrc_claims_;
  Origin origin_ = Origin::socket;
  os::Instant now_;
  std::uint64_t batches_ = 0;
};

}  // namespace verbena::roce
