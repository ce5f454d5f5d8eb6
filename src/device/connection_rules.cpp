#include "device/connection_rules.hpp"

#include "report/names.hpp"
#include "report/report.hpp"

namespace verbena::device {

MaybeFault check_receives(std::uint32_t number, shm::StateWord status, const shm::QpRecord& responder,
                          ibv_qp_type sender) {
  if (!status.exists())
    return Fault{faults::kNoAnswer, "the peer{pid} has no QP {x}; was it destroyed, or is its number wrong?", number};
  if (!status.receives()) {
    return Fault{faults::kNoAnswer, "the peer's QP {x}{pid} is in {}, where it does not answer; {}", number,
                 name_of(static_cast<ibv_qp_state>(status.state)),
                 status.state == IBV_QPS_ERR ? "it has failed or disconnected" : "wait until it is in RTR"};
  }
  if (responder.type != (sender == IBV_QPT_XRC_SEND ? IBV_QPT_XRC_RECV : sender)) {
    return Fault{faults::kNoAnswer, "the peer's QP {x}{pid} is of type {}, which takes nothing from {}", number,
                 name_of(responder.type), name_of(sender)};
  }
  return std::nullopt;
}

MaybeFault check_path_up(const shm::QpRecord& requester, const shm::QpRecord& responder) {
  if (!requester.is_path_down() && !responder.is_path_down(requester.primary_path())) return std::nullopt;
  return Fault{faults::kNoAnswer, "`verbena fault` has cut its path or taken a port down"};
}

MaybeFault check_connected_back(std::uint32_t requester_number, const shm::QpRecord& requester,
                                const shm::QpRecord& responder) {
  if (responder.attr.dest_qp_num != requester_number) {
    return Fault{faults::kNoAnswer,
                 "the peer's QP {x}{pid} is connected to QP {x}, not to this one; check dest_qp_num at both ends",
                 requester.attr.dest_qp_num, responder.attr.dest_qp_num};
  }
  // If one end has migrated, the other follows it onto that path.
  const std::uint32_t path = std::max(requester.migrations.load(), responder.migrations.load()) % 2;
  const shm::Route &there = requester.paths[path].route, &back = responder.paths[path].route;
  if (!is_reverse_of(there, back) || responder.uses_wire.load()) {
    return Fault{
        faults::kNoAnswer,
        "this QP sends from {} to {}, but the peer's QP{pid} expects packets from {} to {}; check dgid and sgid_index",
        there.source,
        there.destination,
        back.destination,
        back.source};
  }
  if (back.dlid != there.dlid) return Fault{faults::kNoAnswer, "the peer's QP answers to LID {}", back.dlid};
  return std::nullopt;
}

void report_drop(const Operation& operation, std::uint32_t from_qp, std::uint32_t to_qp, const Error& why) {
  report("message-dropped", Error{0, "{} from QP {x} to QP {x} was dropped", operation.name, from_qp, to_qp}, why);
}

void report_long_wait(const SendRequest& request, std::uint32_t qp_number, const Error& why) {
  report("request-waiting",
         Error{0, "{} (wr_id {}, QP {x}) has been waiting for {} s", request.operation->name, request.wr_id, qp_number,
               kLongWait.count()},
         why);
}

void warn_of_rnr_timer(const SendRequest& request, std::uint32_t qp_number, std::uint8_t timer) {
  const auto milliseconds = rnr_delay(timer) / std::chrono::milliseconds{1};
  if (milliseconds < 100) return;
  report(
      "rnr-delay",
      Error{0, "{} (wr_id {}, QP {x}) is put off for {} ms", request.operation->name, request.wr_id, qp_number,
            milliseconds},
      Error{0,
            "the peer had no receive posted, and its min_rnr_timer is {}; post receives before connecting or accepting",
            timer});
}

Fault explain_not_ready(std::uint32_t qp_number, std::uint8_t rnr_retry) {
  return Fault{faults::kReceiverNotReady, "the peer's QP {x}{pid} has no receive posted, and rnr_retry is {}; {}",
               qp_number, rnr_retry,
               rnr_retry == kRetryForEver
                   ? "7 means for ever, so only a receive ends the wait"
                   : "post receives first, or raise it (in the RDMA CM, the peer's rnr_retry_count)"};
}

Error explain_qkey(std::uint32_t sent, std::uint32_t expected) {
  return Error{0, "its Q_Key is {x}, but the receiver's{pid} is {x}; remote_qkey must equal that QP's qkey", sent,
               expected};
}

Error explain_no_receive(std::uint32_t qp_number) {
  return Error{0, "QP {x}{pid} has no receive posted; UD and UC do not retry, so post receives before the peer sends",
               qp_number};
}

Fault explain_xrc_srq(std::uint32_t qp_number, std::uint32_t srq_number) {
  return Fault{faults::kMalformedRequest, "the XRC domain of QP {x} has no SRQ {x}", qp_number, srq_number};
}

Fault explain_psn(std::uint32_t psn, std::uint32_t expected) {
  return Fault{faults::kNoAnswer, "its PSN is {x}, but the peer{pid} expects {x}; sq_psn must equal the peer's rq_psn",
               psn, expected};
}

Fault explain_qp_right(const SendRequest& request) {
  return Fault{faults::kForbiddenRequest,
               "the target's QP{pid} lacks {} in its qp_access_flags; set it when moving that QP to INIT",
               name_of_right(request.operation->remote_right)};
}

Fault explain_mtu(const SendRequest& request, ibv_mtu requester, ibv_mtu responder) {
  return Fault{request.operation->returns_data() ? faults::kBadResponse : faults::kMalformedRequest,
               "its {} bytes need several packets, but this QP's path MTU is {} and the peer's{pid} is {}; give both "
               "the same path_mtu",
               request.length, mtu_bytes(requester), mtu_bytes(responder)};
}

}  // namespace verbena::device
