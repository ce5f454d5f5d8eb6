#include "cm/to_wire.hpp"

#include "base/byte_order.hpp"
#include "config/identity.hpp"

namespace verbena::cm {
namespace {

constexpr std::uint32_t kMaxTimeout = 31;
constexpr std::uint32_t kMaxQpRetries = 7;
constexpr std::uint32_t kMaxCmRetries = 15;

struct Bounded {
  const char* name;
  std::uint64_t value;
  std::uint64_t max;
};

Status check_bounds(std::initializer_list<Bounded> fields) {
  for (const auto& [name, value, max] : fields) {
    if (value > max) return Error{EINVAL, "{} is {}, and at most {} fits in the message", name, value, max};
  }
  return {};
}

// A wire message that holds the private data and the additional information of `message`.
template <class Wire, class Message>
Result<Wire> with_bytes_of(const Message& message) {
  Wire wire{};
  static_assert(Message::kMaxPrivateData == sizeof wire.private_data);
  VERBENA_TRY(check_bounds({{"the size of the private data", message.private_data.size(), Message::kMaxPrivateData}}));
  std::ranges::copy(message.private_data, wire.private_data.begin());
  if constexpr (requires { message.information; }) {
    static_assert(ib_cm::kMaxInformation == sizeof wire.information);
    VERBENA_TRY(check_bounds({{"the size of the information", message.information.size(), ib_cm::kMaxInformation}}));
    std::ranges::copy(message.information, wire.information.begin());
    wire.information_length.set(message.information.size());
  }
  return wire;
}

template <class WirePath>
Status put_path(WirePath& wire, const ib_cm::Path& path, const Adapter& adapter) {
  VERBENA_TRY(check_path(path, adapter));
  const std::uint16_t lid = adapter.lid != 0 ? adapter.lid : wire::kPermissiveLid;
  wire.ends.local_lid.set(lid);
  wire.ends.remote_lid.set(lid);
  wire.ends.local_gid = address_of(path.local).bytes;
  wire.ends.remote_gid = address_of(path.remote).bytes;
  wire.ends.shifted_flow_label.set(path.flow_label << wire::kFlowLabelShift);
  wire.traffic_class = path.traffic_class;
  wire.hop_limit = path.hop_limit;
  wire.service.service_level.set(path.service_level);
  wire.service.ack_timeout.set(path.ack_timeout);
  return {};
}

Status put_transport(wire::Req& wire, ibv_qp_type type) {
  switch (type) {
    case IBV_QPT_RC: wire.transport.set(wire::kTransportRc); return {};
    case IBV_QPT_UC: wire.transport.set(wire::kTransportUc); return {};
    case IBV_QPT_XRC_SEND:
      wire.transport.set(wire::kTransportExtended);
      wire.extended_transport.set(wire::kExtendedTransportXrc);
      return {};
    default: return Error{EINVAL, "a QP of type {} cannot ask for a connection: only RC, UC and XRC_SEND can", type};
  }
}

}  // namespace

Status check_path(const ib_cm::Path& path, const Adapter& adapter) {
  const IpAddress local = address_of(path.local);
  const IpAddress remote = address_of(path.remote);
  if (!adapter.addresses->owns(local)) {
    return Error{EADDRNOTAVAIL, "the path starts at {}, which is no address of this fabric", local};
  }
  if (local.is_ipv4() != remote.is_ipv4() || remote.is_unspecified() || remote.is_multicast()) {
    return Error{EINVAL, "a path from {} cannot end at {}: it takes one host's address of that family", local, remote};
  }
  return check_bounds({{"flow_label", path.flow_label, 0xf'ffff},
                       {"service_level", path.service_level, 15},
                       {"ack_timeout", path.ack_timeout, kMaxTimeout}});
}

Result<wire::Req> to_wire(const ib_cm::Req& req, const Adapter& adapter) {
  VERBENA_TRY(check_bounds({{"qp_number", req.qp_number, kMask24},
                            {"retry_count", req.retry_count, kMaxQpRetries},
                            {"rnr_retry_count", req.rnr_retry_count, kMaxQpRetries},
                            {"remote_response_timeout", req.remote_response_timeout, kMaxTimeout},
                            {"local_response_timeout", req.local_response_timeout, kMaxTimeout},
                            {"max_retries", req.max_retries, kMaxCmRetries},
                            {"ece.vendor_id", req.ece.vendor_id, kMask24}}));
  if (req.mtu < IBV_MTU_256 || req.mtu > IBV_MTU_4096) return Error{EINVAL, "{} is no code of an MTU", req.mtu};
  VERBENA_TRY_LET(wire, with_bytes_of<wire::Req>(req));
  VERBENA_TRY(put_transport(wire, req.qp_type));
  VERBENA_TRY(put_path(wire.primary, req.primary, adapter));
  if (req.alternate) VERBENA_TRY(put_path(wire.alternate, *req.alternate, adapter));
  wire.ece_vendor.set(req.ece.vendor_id);
  wire.service_id.set(req.service_id);
  wire.ca_guid.set(adapter.ca_guid);
  wire.qp_number.set(req.qp_number);
  wire.initiator_depth = std::min(req.initiator_depth, adapter.max_initiator_depth);
  wire.remote_response_timeout.set(req.remote_response_timeout);
  wire.local_response_timeout.set(req.local_response_timeout);
  wire.flow_control.set(req.flow_control);
  wire.pkey.set(config::kDefaultPkey);
  wire.mtu.set(std::min(req.mtu, adapter.mtu()));
  wire.max_retries.set(req.max_retries);
  if (req.qp_type == IBV_QPT_XRC_SEND) return wire;  // It receives nothing, and its peer sends nothing.
  wire.responder_resources = std::min(req.responder_resources, adapter.max_responder_resources);
  wire.retry_count.set(req.retry_count);
  wire.rnr_retry_count.set(req.rnr_retry_count);
  wire.srq.set(req.srq);
  return wire;
}

Result<wire::Rep> to_wire(const ib_cm::Rep& rep, const Adapter& adapter, ibv_qp_type qp_type) {
  VERBENA_TRY(check_bounds({{"qp_number", rep.qp_number, kMask24},
                            {"rnr_retry_count", rep.rnr_retry_count, kMaxQpRetries},
                            {"ece.vendor_id", rep.ece.vendor_id, kMask24}}));
  VERBENA_TRY_LET(wire, with_bytes_of<wire::Rep>(rep));
  (qp_type == IBV_QPT_XRC_RECV ? wire.eec_number : wire.qp_number).set(rep.qp_number);
  wire.ece_vendor_high = static_cast<std::uint8_t>(rep.ece.vendor_id >> 16);
  wire.ece_vendor_middle = static_cast<std::uint8_t>(rep.ece.vendor_id >> 8);
  wire.ece_vendor_low = static_cast<std::uint8_t>(rep.ece.vendor_id);
  wire.responder_resources = std::min(rep.responder_resources, adapter.max_responder_resources);
  const bool sends = qp_type != IBV_QPT_XRC_RECV;
  wire.initiator_depth = sends ? std::min(rep.initiator_depth, adapter.max_initiator_depth) : 0;
  wire.failover.set(rep.accepts_alternate ? wire::kFailoverAccepted : wire::kFailoverRejected);
  wire.flow_control.set(sends && rep.flow_control);
  wire.rnr_retry_count.set(rep.rnr_retry_count);
  wire.srq.set(!sends || rep.srq);
  wire.ca_guid.set(adapter.ca_guid);
  return wire;
}

Result<wire::Rtu> to_wire(const ib_cm::Rtu& rtu) { return with_bytes_of<wire::Rtu>(rtu); }
Result<wire::Dreq> to_wire(const ib_cm::Dreq& dreq) { return with_bytes_of<wire::Dreq>(dreq); }
Result<wire::Drep> to_wire(const ib_cm::Drep& drep) { return with_bytes_of<wire::Drep>(drep); }

Result<wire::Rej> to_wire(const ib_cm::Rej& rej) {
  VERBENA_TRY_LET(wire, with_bytes_of<wire::Rej>(rej));
  wire.reason.set(static_cast<std::uint16_t>(rej.reason));
  return wire;
}

Result<wire::Mra> to_wire(const ib_cm::Mra& mra) {
  VERBENA_TRY(check_bounds({{"service_timeout", mra.service_timeout, kMaxTimeout}}));
  VERBENA_TRY_LET(wire, with_bytes_of<wire::Mra>(mra));
  wire.service_timeout.set(mra.service_timeout);
  return wire;
}

Result<wire::Lap> to_wire(const ib_cm::Lap& lap, const Adapter& adapter) {
  VERBENA_TRY_LET(wire, with_bytes_of<wire::Lap>(lap));
  VERBENA_TRY(put_path(wire.alternate, lap.alternate, adapter));
  return wire;
}

Result<wire::Apr> to_wire(const ib_cm::Apr& apr) {
  VERBENA_TRY_LET(wire, with_bytes_of<wire::Apr>(apr));
  wire.status = static_cast<std::uint8_t>(apr.status);
  return wire;
}

Result<wire::SidrReq> to_wire(const ib_cm::SidrReq& request, const Adapter& adapter) {
  VERBENA_TRY(check_path(request.path, adapter));
  VERBENA_TRY(check_bounds({{"response_timeout", request.response_timeout, kMaxTimeout}}));
  VERBENA_TRY_LET(wire, with_bytes_of<wire::SidrReq>(request));
  wire.pkey.set(config::kDefaultPkey);
  wire.service_id.set(request.service_id);
  return wire;
}

Result<wire::SidrRep> to_wire(const ib_cm::SidrRep& reply) {
  VERBENA_TRY(check_bounds({{"qp_number", reply.qp_number, kMask24}, {"ece.vendor_id", reply.ece.vendor_id, kMask24}}));
  VERBENA_TRY_LET(wire, with_bytes_of<wire::SidrRep>(reply));
  wire.status = static_cast<std::uint8_t>(reply.status);
  wire.qp_number.set(reply.qp_number);
  wire.qkey.set(reply.qkey);
  wire.ece_vendor_high = static_cast<std::uint8_t>(reply.ece.vendor_id >> 16);
  wire.ece_vendor_low.set(reply.ece.vendor_id);
  return wire;
}

}  // namespace verbena::cm
