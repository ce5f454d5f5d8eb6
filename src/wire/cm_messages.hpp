// The wire layouts of the InfiniBand CM's messages. "Local" is the sender and "remote" the receiver. Value-initialise a
// message (`Req req{};`), so that the reserved fields are zero.
#pragma once

#include <cstddef>
#include <cstdint>

#include "wire/big_endian.hpp"

namespace verbena::wire {

inline constexpr std::size_t kMadSize = 256;
inline constexpr std::size_t kCmMessageSize = 232;

enum class CmAttribute : std::uint16_t { req = 0x10, mra, rej, rep, rtu, dreq, drep, sidr_req, sidr_rep, lap, apr };

// Which message an MRA or a REJ answers. In an MRA, "other" is a LAP.
enum Answered : std::uint8_t { kAnswersReq, kAnswersRep, kAnswersOther };

enum Transport : std::uint8_t { kTransportRc = 0, kTransportUc = 1, kTransportExtended = 3 };
inline constexpr std::uint8_t kExtendedTransportXrc = 1;
inline constexpr std::uint16_t kPermissiveLid = 0xffff;
inline constexpr int kFlowLabelShift = 4;

enum Failover : std::uint8_t { kFailoverAccepted, kFailoverUnsupported, kFailoverRejected };

// The codes that Verbena itself sends. <verbena/ib_cm.hpp> names them all.
inline constexpr std::uint16_t kRejectInvalidServiceId = 8;
inline constexpr std::uint16_t kRejectConsumer = 28;
inline constexpr std::uint8_t kSidrUnsupported = 1;
inline constexpr std::uint8_t kSidrRejected = 2;

struct MadHeader {
  std::uint8_t base_version;
  std::uint8_t management_class;
  std::uint8_t class_version;
  std::uint8_t method;
  BigEndian<2> status;
  BigEndian<2> class_specific;
  BigEndian<8> transaction_id;
  BigEndian<2> attribute_id;
  Bytes<2> reserved;
  BigEndian<4> attribute_modifier;
};
static_assert(is_layout_of<MadHeader>(kMadSize - kCmMessageSize));
static_assert(offsetof(MadHeader, transaction_id) == 8 && offsetof(MadHeader, attribute_modifier) == 20);

struct CommunicationIds {
  BigEndian<4> local;
  BigEndian<4> remote;
};

// The last fields of a path, which a REQ and a LAP have in common.
struct PathService {
  union {
    Bits<7, 4> service_level;
    Bits<3> subnet_local;
  };
  Bits<7, 3> ack_timeout;
};

// The first fields of a path, likewise.
struct PathEnds {
  BigEndian<2> local_lid;
  BigEndian<2> remote_lid;
  Bytes<16> local_gid;
  Bytes<16> remote_gid;
  BigEndian<3> shifted_flow_label;  // The label is the top 20 bits.
};

struct ReqPath {
  PathEnds ends;
  Bits<5, 0> rate;
  std::uint8_t traffic_class;
  std::uint8_t hop_limit;
  PathService service;
};
static_assert(is_layout_of<ReqPath>(44) && offsetof(ReqPath, rate) == 39 && offsetof(ReqPath, service) == 42);

struct LapPath {
  PathEnds ends;
  std::uint8_t traffic_class;
  std::uint8_t hop_limit;
  Bits<5, 0> rate;
  PathService service;
};
static_assert(is_layout_of<LapPath>(44) && offsetof(LapPath, rate) == 41);

struct Req {
  static constexpr CmAttribute kAttribute = CmAttribute::req;
  BigEndian<4> local_id;
  std::uint8_t reserved;
  BigEndian<3> ece_vendor;
  BigEndian<8> service_id;
  BigEndian<8> ca_guid;
  Bytes<4> reserved_2;
  BigEndian<4> qkey;
  BigEndian<3> qp_number;
  std::uint8_t responder_resources;
  BigEndian<3> local_eec_number;
  std::uint8_t initiator_depth;
  BigEndian<3> remote_eec_number;
  union {
    Bits<7, 3> remote_response_timeout;
    Bits<2, 1> transport;
    Bits<0> flow_control;
  };
  BigEndian<3> starting_psn;
  union {
    Bits<7, 3> local_response_timeout;
    Bits<2, 0> retry_count;
  };
  BigEndian<2> pkey;
  union {
    Bits<7, 4> mtu;
    Bits<3> rdc_exists;
    Bits<2, 0> rnr_retry_count;
  };
  union {
    Bits<7, 4> max_retries;
    Bits<3> srq;
    Bits<2, 0> extended_transport;
  };
  ReqPath primary;
  ReqPath alternate;  // Present if its local LID is not zero.
  Bytes<92> private_data;
};
static_assert(offsetof(Req, service_id) == 8 && offsetof(Req, qp_number) == 32 && offsetof(Req, starting_psn) == 44);
static_assert(offsetof(Req, primary) == 52 && offsetof(Req, private_data) == 140);

struct Mra {
  static constexpr CmAttribute kAttribute = CmAttribute::mra;
  CommunicationIds ids;
  Bits<7, 6> answered;
  Bits<7, 3> service_timeout;
  Bytes<222> private_data;
};

struct Rej {
  static constexpr CmAttribute kAttribute = CmAttribute::rej;
  CommunicationIds ids;
  Bits<7, 6> answered;
  Bits<7, 1> information_length;
  BigEndian<2> reason;
  Bytes<72> information;  // The ARI.
  Bytes<148> private_data;
};
static_assert(offsetof(Rej, reason) == 10 && offsetof(Rej, private_data) == 84);

struct Rep {
  static constexpr CmAttribute kAttribute = CmAttribute::rep;
  CommunicationIds ids;
  BigEndian<4> qkey;
  BigEndian<3> qp_number;
  std::uint8_t ece_vendor_high;
  BigEndian<3> eec_number;  // The QP number, for XRC.
  std::uint8_t ece_vendor_middle;
  BigEndian<3> starting_psn;
  std::uint8_t ece_vendor_low;
  std::uint8_t responder_resources;
  std::uint8_t initiator_depth;
  union {
    Bits<7, 3> target_ack_delay;
    Bits<2, 1> failover;
    Bits<0> flow_control;
  };
  union {
    Bits<7, 5> rnr_retry_count;
    Bits<4> srq;
  };
  BigEndian<8> ca_guid;
  Bytes<196> private_data;
};
static_assert(offsetof(Rep, starting_psn) == 20 && offsetof(Rep, ca_guid) == 28 && offsetof(Rep, private_data) == 36);

struct Rtu {
  static constexpr CmAttribute kAttribute = CmAttribute::rtu;
  CommunicationIds ids;
  Bytes<224> private_data;
};

struct Dreq {
  static constexpr CmAttribute kAttribute = CmAttribute::dreq;
  CommunicationIds ids;
  BigEndian<3> remote_qp_number;
  std::uint8_t reserved;
  Bytes<220> private_data;
};

struct Drep {
  static constexpr CmAttribute kAttribute = CmAttribute::drep;
  CommunicationIds ids;
  Bytes<224> private_data;
};

struct SidrReq {
  static constexpr CmAttribute kAttribute = CmAttribute::sidr_req;
  BigEndian<4> request_id;
  BigEndian<2> pkey;
  Bytes<2> reserved;
  BigEndian<8> service_id;
  Bytes<216> private_data;
};

struct SidrRep {
  static constexpr CmAttribute kAttribute = CmAttribute::sidr_rep;
  BigEndian<4> request_id;
  std::uint8_t status;
  Bits<7, 0> information_length;
  BigEndian<2> ece_vendor_low;
  BigEndian<3> qp_number;
  std::uint8_t ece_vendor_high;
  BigEndian<8> service_id;
  BigEndian<4> qkey;
  Bytes<72> information;
  Bytes<136> private_data;
};
static_assert(offsetof(SidrRep, service_id) == 12 && offsetof(SidrRep, private_data) == 96);

struct Lap {
  static constexpr CmAttribute kAttribute = CmAttribute::lap;
  CommunicationIds ids;
  Bytes<4> reserved;
  BigEndian<3> remote_qp_number;
  Bits<7, 3> remote_response_timeout;
  Bytes<4> reserved_2;
  LapPath alternate;
  Bytes<168> private_data;
};
static_assert(offsetof(Lap, alternate) == 20 && offsetof(Lap, private_data) == 64);

struct Apr {
  static constexpr CmAttribute kAttribute = CmAttribute::apr;
  CommunicationIds ids;
  Bits<7, 0> information_length;
  std::uint8_t status;
  Bytes<2> reserved;
  Bytes<72> information;
  Bytes<148> private_data;
};

}  // namespace verbena::wire
