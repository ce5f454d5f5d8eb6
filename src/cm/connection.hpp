// One end of one connection or SIDR exchange, from its first message until it is idle again. It does no I/O: what it
// sends and reports is appended to the Outputs. A refused call changes nothing.
//
// A connection lingers after its id has let go of it if the peer may believe itself connected. It then repeats a DREQ
// until that is answered. Otherwise one lost datagram would leave the two ends in disagreement for ever.
#pragma once

#include "cm/qp_parameters.hpp"
#include "cm/retransmit_budget.hpp"
#include "cm/states.hpp"

namespace verbena::cm {

class Connection {
 public:
  struct Origin {
    Handle owner;
    std::uint32_t local_id;
    std::uint32_t receive_psn;
  };

  Connection(const Origin& origin, const Adapter& adapter, Outputs& outputs);

  Status send(const ib_cm::Message& message, Instant now);
  // Starts the passive side with a REQ or SIDR_REQ that the caller has checked.
  void take_request(const Datagram& request, Handle listener);
  void receive(const Datagram& datagram, Instant now);
  void on_deadline(Instant now, RetransmitBudget& budget);

  Status establish();
  Status migrate();
  void close(Instant now);  // The id is being destroyed.
  void discard() { enter(State::idle); }
  void retransmit() { transmit(last_request_); }  // Repeats the unanswered message without using up a retry.

  Result<ib_cm::QpAttributes> qp_attributes(ibv_qp_state state) const;
  Result<ib_cm::QpAttributes> alternate_path_attributes() const;
  std::optional<Datagram> teardown_message() const;  // What the peer is sent if the id or its process goes now.

  bool is_peer(const IpAddress& address) const;  // Whether a present or former path of the connection ends there.
  State state() const { return state_; }
  Handle owner() const { return owner_; }
  bool is_lingering() const { return is_lingering_; }
  std::uint32_t local_id() const { return local_id_; }
  std::optional<std::uint32_t> remote_id() const {
    return remote_id_ < 0 ? std::nullopt : std::optional<std::uint32_t>{remote_id_};
  }
  std::uint64_t remote_guid() const { return remote_guid_; }
  const QpParameters& parameters() const { return parameters_; }
  std::optional<Instant> deadline() const { return deadline_; }

 private:
  // connection_send.cpp
  Status send_one(const ib_cm::Req& req, Instant now);
  Status send_one(const ib_cm::Rep& rep, Instant now);
  Status send_one(const ib_cm::Rtu& rtu, Instant now);
  Status send_one(const ib_cm::Rej& rej, Instant now);
  Status send_one(const ib_cm::Mra& mra, Instant now);
  Status send_one(const ib_cm::Dreq& dreq, Instant now);
  Status send_one(const ib_cm::Drep& drep, Instant now);
  Status send_one(const ib_cm::Lap& lap, Instant now);
  Status send_one(const ib_cm::Apr& apr, Instant now);
  Status send_one(const ib_cm::SidrReq& request, Instant now);
  Status send_one(const ib_cm::SidrRep& reply, Instant now);

  // connection_receive.cpp. Each returns whether the owner gets an event.
  struct Arrival {
    std::uint64_t transaction_id;
    Instant now;
  };
  bool on_message(const wire::Req& req, const Arrival& arrival);
  bool on_message(const wire::Rep& rep, const Arrival& arrival);
  bool on_message(const wire::Rtu& rtu, const Arrival& arrival);
  bool on_message(const wire::Rej& rej, const Arrival& arrival);
  bool on_message(const wire::Mra& mra, const Arrival& arrival);
  bool on_message(const wire::Dreq& dreq, const Arrival& arrival);
  bool on_message(const wire::Drep& drep, const Arrival& arrival);
  bool on_message(const wire::Lap& lap, const Arrival& arrival);
  bool on_message(const wire::Apr& apr, const Arrival& arrival);
  bool on_message(const wire::SidrReq& request, const Arrival& arrival);
  bool on_message(const wire::SidrRep& reply, const Arrival& arrival);
  std::optional<ib_cm::AprStatus> reason_to_reject(const wire::Lap& lap) const;
  template <class Response>
  bool repeat_response();

  // connection.cpp
  Status require(bool allowed, const char* action) const;
  void adopt_parameters(const ib_cm::Req& req);
  void enter(State state);
  os::Duration timeout_for(std::uint8_t code) const;
  void enter_timewait(Instant now);
  void await_response(State state, const wire::CmPacket& packet, Instant now);
  void send_request(State state, const wire::CmPacket& packet, Instant now);
  void send_response(const wire::CmPacket& packet);
  void linger(Instant now);
  void transmit(const wire::CmPacket& packet);
  void notify(const decltype(QueuedEvent::what)& what);
  void time_out(Instant now);
  Datagram addressed(const wire::CmPacket& packet) const;
  wire::CommunicationIds ids() const;
  // These fill in the ids of the connection and of the transaction.
  wire::CmPacket packet_of(wire::Rej rej) const;
  wire::CmPacket packet_of(wire::Dreq dreq) const;
  wire::CmPacket packet_of(wire::Drep drep) const;
  wire::CmPacket packet_of(wire::SidrRep reply) const;
  std::uint64_t own_transaction(std::uint32_t number) const { return std::uint64_t{local_id_} << 32 | number; }

  const Adapter& adapter_;
  Outputs& outputs_;
  const Handle owner_;
  const std::uint32_t local_id_;
  bool is_lingering_ = false;
  bool is_active_ = false;
  bool is_peer_unverified_ = false;  // Its request came from outside the fabric, so the source may be forged.
  State state_ = State::idle;

  std::int64_t remote_id_ = -1;  // Not an optional: GCC compares an empty one's value, which valgrind reports.
  std::uint64_t remote_guid_ = 0;
  std::uint64_t service_id_ = 0;
  std::uint64_t transaction_id_ = 0;  // Of the REQ, SIDR_REQ or DREQ that is being answered.
  QpParameters parameters_;

  std::optional<IpAddress> former_peer_;  // Before a migration. The peer may go on sending from there for a while.
  ib_cm::Path proposed_path_;             // Of the LAP that is under way.
  std::uint32_t laps_sent_ = 0;
  std::optional<std::uint64_t> last_lap_received_;  // Its transaction id.

  std::uint8_t response_timeout_ = 0;
  std::uint8_t max_retries_ = 0;
  std::uint8_t retries_left_ = 0;
  os::Duration retry_timeout_{};
  std::optional<Instant> deadline_;
  wire::CmPacket last_request_;                  // Repeated at each deadline.
  std::optional<wire::CmPacket> last_response_;  // Sent again when the peer repeats its request.
  std::optional<wire::CmPacket> early_dreq_;     // Came before the RTU was sent, and may not come again.
};

// A time-out is coded as 4.096 us times 2^code. This rounds it to milliseconds as Linux does.
constexpr os::Duration duration_of(std::uint8_t code) {
  return std::chrono::milliseconds{std::int64_t{1} << (std::max<int>(code, 8) - 8)};
}

}  // namespace verbena::cm
