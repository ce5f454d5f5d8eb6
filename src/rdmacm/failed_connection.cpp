#include "rdmacm/failed_connection.hpp"

#include <verbena/ib_cm_messages.hpp>

#include "report/report.hpp"

namespace verbena::rdmacm {
namespace {

using ib_cm::RejectReason;

const char* words_for(RejectReason reason) {
  using enum RejectReason;
  switch (reason) {
    case no_qp: return "has no QP for the connection";
    case no_eec: return "has no end-to-end context for the connection";
    case no_resources: return "is out of resources";
    case timeout: return "has given up waiting, or its program has destroyed the id or ended";
    case unsupported: return "does not support the request";
    case invalid_communication_id: return "does not know this connection, which may have ended there";
    case invalid_communication_instance: return "does not know this instance of the connection";
    case invalid_service_id: return "has no listener on that port";
    case invalid_transport: return "does not take this type of QP, or its number";
    case stale_connection: return "still has an earlier connection with this QP; try again, or use a new QP";
    case no_rdc: return "has no reliable datagram channel for the connection";
    case invalid_gid: return "does not take the path's GIDs or P_Key; is an address being translated on the way?";
    case invalid_lid: return "does not take the path's LID";
    case invalid_service_level: return "does not take the path's service level";
    case invalid_traffic_class: return "does not take the path's traffic class";
    case invalid_hop_limit: return "does not take the path's hop limit";
    case invalid_rate: return "does not take the path's rate";
    case invalid_alternate_gid: return "does not take the alternate path's GIDs";
    case invalid_alternate_lid: return "does not take the alternate path's LID";
    case invalid_alternate_service_level: return "does not take the alternate path's service level";
    case invalid_alternate_traffic_class: return "does not take the alternate path's traffic class";
    case invalid_alternate_hop_limit: return "does not take the alternate path's hop limit";
    case invalid_alternate_rate: return "does not take the alternate path's rate";
    case port_and_cm_redirect: return "asks for the request to go to another CM and port";
    case port_redirect: return "asks for the request to go to another port";
    case invalid_mtu: return "does not take the path's MTU";
    case insufficient_responder_resources:
      return "cannot serve so many READs and atomics at once; lower initiator_depth";
    case consumer: return "has called rdma_reject, or has destroyed its id or ended";
    case invalid_rnr_retry: return "does not take the rnr_retry_count";
    case duplicate_communication_id: return "already has a connection with this communication id";
    case invalid_class_version: return "speaks another version of the CM protocol";
    case invalid_flow_label: return "does not take the path's flow label";
    case invalid_alternate_flow_label: return "does not take the alternate path's flow label";
    case vendor_option_not_supported: return "does not support the ECE options";
  }
  return "has given a reason that the InfiniBand CM does not define";
}

// A SIDR_REP says in fewer ways what a REJ says.
RejectReason reason_of(const rdma_cm_event& event) {
  if (event.event == RDMA_CM_EVENT_REJECTED) return static_cast<RejectReason>(event.status);
  switch (static_cast<ib_cm::SidrStatus>(event.status)) {
    case ib_cm::SidrStatus::unsupported: return RejectReason::invalid_service_id;
    case ib_cm::SidrStatus::rejected: return RejectReason::consumer;
    case ib_cm::SidrStatus::no_qp: return RejectReason::no_qp;
    case ib_cm::SidrStatus::redirect: return RejectReason::port_and_cm_redirect;
    case ib_cm::SidrStatus::unsupported_version: return RejectReason::invalid_class_version;
    default: return RejectReason{};
  }
}

Error usual_cause(RejectReason reason, const ConnectionAttempt& attempt) {
  const CmAddress& peer = attempt.peer;
  if (reason == RejectReason::invalid_service_id) {
    return Error{0, "nobody listens on port {} of {}; start the server first", peer.port, peer.address};
  }
  if (reason == RejectReason::invalid_mtu) {
    return Error{0,
                 "the path's MTU of {} bytes is more than the peer's port takes; give both interfaces the same MTU, or "
                 "lower this end's with --limits mtu=1024",
                 128U << attempt.mtu};
  }
  return Error{0, "the peer {}", words_for(reason)};
}

}  // namespace

void report_failed_connection(const rdma_cm_event& event, const ConnectionAttempt& attempt,
                              fabric::ManagementPort& port) {
  const CmAddress& peer = attempt.peer;
  const bool is_unanswered = event.status < 0;
  const RejectReason reason = is_unanswered ? RejectReason::timeout : reason_of(event);
  const bool was_refused = reason == RejectReason::consumer;
  const bool found_nobody = is_unanswered || was_refused || reason == RejectReason::invalid_service_id;
  std::optional<Error> cause;
  if (found_nobody) cause = port.explain_failure(peer.address, peer.service_id(attempt.space), was_refused);
  // Libraries connect in order to learn whether anyone listens, and race each other to connect.
  const bool may_be_probe =
      !cause && (found_nobody || reason == RejectReason::timeout || reason == RejectReason::stale_connection ||
                 reason == RejectReason::invalid_communication_id);
  if (!cause && is_unanswered) {
    cause = Error{0, "the peer has not answered; check --address and --udp-port at both ends, and that it runs"};
  }
  report(MessageName{"connection-failed"}.under(may_be_probe ? Topic::probe : Topic::failure),
         Error{0, "the connection to port {} of {} ended in {} with status {}", peer.port, peer.address,
               rdma_event_str(event.event), event.status},
         cause.value_or(usual_cause(reason, attempt)));
}

}  // namespace verbena::rdmacm
