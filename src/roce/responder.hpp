// The RC, XRC and UC responder: executes each request once, in PSN order, and answers. No I/O and no clock.
#pragma once

#include "device/fault.hpp"
#include "roce/protocol.hpp"
#include "shm/responder_record.hpp"
#include "shm/wire_counters.hpp"

namespace verbena::roce {

class Responder {
 public:
  // Memory, receives and the rules. A `part` is a request cut down to the range of one packet.
  class Host {
   public:
    // Sends a response without payload.
    virtual void respond(wire::Packet& packet) = 0;
    // Sends an ACK, which may be delayed and coalesced with a later one. It need not be sent at all unless `is_due`.
    virtual void acknowledge(wire::Packet& packet, bool is_due) = 0;

    // The checks of a whole RDMA or atomic request.
    virtual MaybeFault admit(const SendRequest& request, bool is_repeated) = 0;
    virtual MaybeFault write(const SendRequest& part, wire::Payload bytes) = 0;
    // Sends a response whose payload is that memory, or sends nothing and returns the fault.
    virtual MaybeFault respond_with(wire::Packet& packet, const SendRequest& part) = 0;
    // An atomic write has its value in `remote.swap`.
    virtual MaybeFault perform_atomic(const SendRequest& request, std::uint64_t& original) = 0;

    // Finds the next receive request, or gives faults::kReceiverNotReady. It is the same one until it is completed.
    virtual MaybeFault find_receive() = 0;
    virtual MaybeFault scatter(std::uint32_t offset, wire::Payload bytes) = 0;
    virtual MaybeFault invalidate(std::uint32_t rkey) = 0;
    virtual void complete_receive(const SendRequest& request) = 0;

    // Applies the fault's effects to the QP. On RC and XRC it must then get no more packets.
    virtual void refuse(const SendRequest& request, const Fault& fault) = 0;
    // UC has lost a message, and neither program will get a completion that says so.
    virtual void explain_drop(const Fault& /*fault*/) {}

   protected:
    ~Host() = default;
  };

  Responder(Host& host, shm::ResponderState& state, shm::Counters& counters, ibv_mtu path_mtu)
      : host_(host), state_(state), counters_(counters), path_mtu_(path_mtu) {}

  // The packet is of the QP's service, and from its peer.
  void on_request(const wire::Packet& packet, wire::Payload payload);

 private:
  std::uint32_t mtu() const { return 128U << path_mtu_; }
  wire::Packet response(const wire::Packet& request, wire::Function function, std::uint8_t syndrome) const;
  void on_reliable(const wire::Packet& packet, wire::Payload payload);
  void on_unreliable(const wire::Packet& packet, wire::Payload payload);
  void on_duplicate(const wire::Packet& packet);
  void send_nak(const wire::Packet& request, std::uint8_t syndrome);

  MaybeFault execute(const wire::Packet& packet, SendRequest& request, wire::Payload payload);
  MaybeFault check_form(const wire::Packet& packet, std::size_t size) const;
  MaybeFault take_segment(const wire::Packet& packet, SendRequest& request, wire::Payload payload);
  MaybeFault write_segment(const wire::Packet& packet, const SendRequest& request, wire::Payload payload);
  MaybeFault answer(const wire::Packet& packet, SendRequest& request, wire::Payload payload);
  MaybeFault send_data(const wire::Packet& packet, const SendRequest& request, std::uint32_t& sent);
  void send_result(const wire::Packet& packet, std::uint64_t original);
  const shm::ResponderState::Answered* find_answered(const wire::Packet& packet) const;

  Host& host_;
  shm::ResponderState& state_;
  shm::Counters& counters_;
  ibv_mtu path_mtu_;
};

}  // namespace verbena::roce
