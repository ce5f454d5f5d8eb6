// The messages and events of the InfiniBand CM. Include <verbena/ib_cm.hpp>, which includes this.
#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <variant>

// One type stands for a message that is sent and for the same message when it arrives. What arrives has been turned
// round: its paths start here, and its responder_resources and initiator_depth are those asked of this end.
//
// A time-out is a code from 0 to 31 that stands for about 4 microseconds times two to that power: 8 is 1 ms, 20 is 4 s.
namespace verbena::ib_cm {
inline namespace v1 {

// Private data travels at the full size of its field, padded with zeros, and arrives at that size.
using Bytes = std::span<const std::uint8_t>;
inline constexpr std::size_t kMaxInformation = 72;

struct Path {
  ibv_gid local{};  // An IPv6 address, or an IPv4 address as ::ffff:a.b.c.d.
  ibv_gid remote{};
  std::uint32_t flow_label = 0;
  std::uint8_t traffic_class = 0;
  std::uint8_t hop_limit = 64;
  std::uint8_t service_level = 0;
  std::uint8_t ack_timeout = 17;  // The QP's time-out, which is also the length of time-wait.
};

// Asks for a connection.
struct Req {
  static constexpr std::size_t kMaxPrivateData = 92;
  std::uint64_t service_id = 0;
  Path primary{};
  std::optional<Path> alternate{};
  std::uint32_t qp_number = 0;
  ibv_qp_type qp_type = IBV_QPT_RC;      // RC, UC or XRC_SEND, which arrives as XRC_RECV.
  ibv_mtu mtu = IBV_MTU_4096;            // Trimmed to the sending port's.
  std::uint8_t responder_resources = 0;  // Both are trimmed to the limits of the device that sends them.
  std::uint8_t initiator_depth = 0;
  std::uint8_t retry_count = 7;      // For both QPs.
  std::uint8_t rnr_retry_count = 7;  // For the receiver's QP.
  bool flow_control = false;
  bool srq = false;
  std::uint8_t remote_response_timeout = 20;  // How long the receiver may take to answer a message,
  std::uint8_t local_response_timeout = 20;   // and how long the sender may.
  std::uint8_t max_retries = 15;              // How often either end repeats a message. At most 15.
  ibv_ece ece{};
  Bytes private_data{};
};

// Accepts a REQ.
struct Rep {
  static constexpr std::size_t kMaxPrivateData = 196;
  static constexpr std::uint8_t kAsRequested = 0xff;
  std::uint32_t qp_number = 0;
  std::uint8_t responder_resources = kAsRequested;  // Both are trimmed to the limits of the device.
  std::uint8_t initiator_depth = kAsRequested;
  std::uint8_t rnr_retry_count = 7;  // For the receiver's QP.
  bool accepts_alternate = true;
  bool flow_control = false;
  bool srq = false;
  ibv_ece ece{};
  Bytes private_data{};
};

// Accepts a REP: ready to use.
struct Rtu {
  static constexpr std::size_t kMaxPrivateData = 224;
  Bytes private_data{};
};

enum class RejectReason : std::uint16_t {
  no_qp = 1,
  no_eec,
  no_resources,
  timeout,
  unsupported,
  invalid_communication_id,
  invalid_communication_instance,
  invalid_service_id,
  invalid_transport,
  stale_connection,
  no_rdc,
  invalid_gid,
  invalid_lid,
  invalid_service_level,
  invalid_traffic_class,
  invalid_hop_limit,
  invalid_rate,
  invalid_alternate_gid,
  invalid_alternate_lid,
  invalid_alternate_service_level,
  invalid_alternate_traffic_class,
  invalid_alternate_hop_limit,
  invalid_alternate_rate,
  port_and_cm_redirect,
  port_redirect,
  invalid_mtu,
  insufficient_responder_resources,
  consumer,
  invalid_rnr_retry,
  duplicate_communication_id,
  invalid_class_version,
  invalid_flow_label,
  invalid_alternate_flow_label,
  vendor_option_not_supported = 35,
};

// Refuses a REQ or a REP.
struct Rej {
  static constexpr std::size_t kMaxPrivateData = 148;
  RejectReason reason = RejectReason::consumer;
  Bytes information{};  // The ARI. It arrives at the size that was sent.
  Bytes private_data{};
};

// Says that a REQ, REP or LAP has arrived and that the answer will take longer.
struct Mra {
  static constexpr std::size_t kMaxPrivateData = 222;
  std::uint8_t service_timeout = 24;
  bool deferred = false;  // Send it only if the peer repeats its message.
  Bytes private_data{};
};

// Asks to disconnect.
struct Dreq {
  static constexpr std::size_t kMaxPrivateData = 220;
  Bytes private_data{};
};

// Answers a DREQ.
struct Drep {
  static constexpr std::size_t kMaxPrivateData = 224;
  Bytes private_data{};
};

// Proposes an alternate path for an established connection.
struct Lap {
  static constexpr std::size_t kMaxPrivateData = 168;
  Path alternate{};
  Bytes private_data{};
};

enum class AprStatus : std::uint8_t {
  success,
  invalid_communication_id,
  unsupported,
  rejected,
  redirect,
  same_as_primary,
  invalid_qp,
  invalid_lid,
  invalid_gid,
  invalid_flow_label,
  invalid_traffic_class,
  invalid_hop_limit,
  invalid_rate,
  invalid_service_level,
};

// Answers a LAP.
struct Apr {
  static constexpr std::size_t kMaxPrivateData = 148;
  AprStatus status = AprStatus::success;
  Bytes information{};
  Bytes private_data{};
};

// Asks which UD QP offers a service.
struct SidrReq {
  static constexpr std::size_t kMaxPrivateData = 216;
  std::uint64_t service_id = 0;
  Path path{};                         // Only its two ends travel.
  std::uint8_t response_timeout = 20;  // Neither of these travels.
  std::uint8_t max_retries = 15;
  Bytes private_data{};
};

enum class SidrStatus : std::uint8_t { success, unsupported, rejected, no_qp, redirect, unsupported_version };

// Answers a SIDR_REQ.
struct SidrRep {
  static constexpr std::size_t kMaxPrivateData = 136;
  SidrStatus status = SidrStatus::success;
  std::uint32_t qp_number = 0;
  std::uint32_t qkey = 0;
  ibv_ece ece{};
  Bytes information{};
  Bytes private_data{};
};

// A message and all its repeats went unanswered.
struct Timeout {
  enum class Of : std::uint8_t { req, rep, dreq, lap, sidr_req };
  Of message = Of::req;
};

// IdRef::establish stood in for the RTU.
struct Established {};

// No packet of the ended connection is under way any more, so its QP can be used again.
struct TimewaitExit {};

using Message = std::variant<Req, Rep, Rtu, Rej, Mra, Dreq, Drep, Lap, Apr, SidrReq, SidrRep>;
using Event =
    std::variant<Req, Rep, Rtu, Rej, Mra, Dreq, Drep, Lap, Apr, SidrReq, SidrRep, Timeout, Established, TimewaitExit>;

// The four LAP states are those of an established connection.
enum class State : std::uint8_t {
  idle,
  listen,
  req_sent,
  mra_req_received,
  req_received,
  mra_req_sent,
  rep_sent,
  mra_rep_received,
  rep_received,
  mra_rep_sent,
  established,
  lap_sent,
  mra_lap_received,
  lap_received,
  mra_lap_sent,
  dreq_sent,
  dreq_received,
  timewait,
  sidr_req_sent,
  sidr_req_received,
};

// The two last arguments of ibv_modify_qp.
struct QpAttributes {
  ibv_qp_attr values{};
  int mask = 0;
};

}  // namespace v1
}  // namespace verbena::ib_cm
