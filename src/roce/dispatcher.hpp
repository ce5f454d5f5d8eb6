#pragma once

#include "roce/target.hpp"

namespace verbena::roce {

// Finds out whom a packet is for and whether it may have it, and hands it over. Needs the station's turn.
class Dispatcher {
 public:
  explicit Dispatcher(Station& station) : station_(station), device_(station.device()), xrc_claims_(device_) {}

  enum class Origin : std::uint8_t { poll, socket, forwarded };
  void begin_batch(Origin origin, os::Instant now);
  void dispatch(const udp::Received& received);
  // For each QP that is attached to the packet's multicast group.
  void dispatch_to(std::uint32_t qp_number, const udp::Received& received);

  XrcClaims& xrc_claims() { return xrc_claims_; }

 private:
  void drop(shm::Counter why) const { station_.counters().add(why); }
  // For a drop that means a mistake in a program.
  [[gnu::cold, gnu::noinline]] void drop(shm::Counter counter, const udp::Received& received, const Error& why) const;
  void forward(std::uint32_t slot, const udp::Received& received) const;
  void visit_qp(const std::shared_ptr<shm::ProcessView>& home, std::uint32_t number, const udp::Received& received);
  void take_request(const Addressee& qp, const udp::Received& received);
  void take_xrc_request(const Addressee& qp, shm::Responding& responding, const udp::Received& received);
  bool acquire(shm::Responding& responding) const;
  void take_datagram(const Addressee& qp, const udp::Received& received) const;
  void answer_congestion_mark(const Addressee& qp, const udp::Received& received) const;
  void take_cnp(const Addressee& qp, const udp::Received& received) const;
  void take_marker(const Addressee& qp, const udp::Received& received) const;

  Station& station_;
  const DeviceParts& device_;
  XrcClaims xrc_claims_;
  Origin origin_ = Origin::socket;
  os::Instant now_;
  std::uint64_t batches_ = 0;
};

}  // namespace verbena::roce
