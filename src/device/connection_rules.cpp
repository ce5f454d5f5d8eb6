#include "device/connection_rules.hpp"

#include "device/names.hpp"

namespace verbena::device {

Verdict check_receives(std::uint32_t number, QueueStatus status, const QpRecord& responder, ibv_qp_type sender) {
  if (!status.exists()) return Fault{faults::kNoAnswer, "there is no QP {x}", number};
  if (!status.receives()) {
    return Fault{faults::kNoAnswer, "the peer's QP {x} is in {}, where it does not answer", number,
                 name_of(static_cast<ibv_qp_state>(status.state))};
  }
  if (responder.type != (sender == IBV_QPT_XRC_SEND ? IBV_QPT_XRC_RECV : sender)) {
    return Fault{faults::kNoAnswer, "the peer's QP {x} is of type {}, which takes nothing from {}", number,
                 name_of(responder.type), name_of(sender)};
  }
  return std::nullopt;
}

Verdict check_not_severed(const QpRecord& requester, const QpRecord& responder) {
  if (!requester.is_severed() && !responder.is_severed(requester.primary_path())) return std::nullopt;
  return Fault{faults::kNoAnswer, "`verbena fault` has cut its path or taken a port down"};
}

Verdict check_connected_back(std::uint32_t requester_number, const QpRecord& requester, const QpRecord& responder) {
  if (responder.attr.dest_qp_num != requester_number) {
    return Fault{faults::kNoAnswer, "the peer's QP {x} is connected to QP {x}, not to this one",
                 requester.attr.dest_qp_num, responder.attr.dest_qp_num};
  }
  // If one end has migrated, the other follows it onto that path.
  const std::uint32_t path = std::max(requester.migrations.load(), responder.migrations.load()) % 2;
  const Route &there = requester.paths[path].route, &back = responder.paths[path].route;
  if (!is_reverse_of(there, back) || responder.uses_wire.load()) {
    return Fault{faults::kNoAnswer, "this QP sends from {} to {}, but the peer's QP expects packets from {} to {}",
                 there.source,      there.destination,
                 back.destination,  back.source};
  }
  if (back.dlid != there.dlid) return Fault{faults::kNoAnswer, "the peer's QP answers to LID {}", back.dlid};
  return std::nullopt;
}

Fault explain_xrc_srq(std::uint32_t qp_number, std::uint32_t srq_number) {
  return Fault{faults::kMalformedRequest, "the XRC domain of QP {x} has no SRQ {x}", qp_number, srq_number};
}

Fault explain_psn(std::uint32_t psn, std::uint32_t expected) {
  return Fault{faults::kNoAnswer, "its PSN is {x}, but the peer expects {x}; sq_psn must equal the peer's rq_psn", psn,
               expected};
}

Fault explain_qp_right(const SendRequest& request) {
  return Fault{faults::kForbiddenRequest, "the target's QP lacks {} in its qp_access_flags",
               name_of_right(request.operation->remote_right)};
}

Fault explain_mtu(const SendRequest& request, ibv_mtu requester, ibv_mtu responder) {
  return Fault{request.operation->returns_data() ? faults::kBadResponse : faults::kMalformedRequest,
               "its {} bytes need several packets, but this QP's path MTU is {} and the peer's is {}", request.length,
               mtu_bytes(requester), mtu_bytes(responder)};
}

}  // namespace verbena::device
