#include "cm/from_wire.hpp"

namespace verbena::cm {
namespace {

template <class WirePath>
ib_cm::Path path_of(const WirePath& path) {
  return {.local = gid_of({path.ends.remote_gid}),
          .remote = gid_of({path.ends.local_gid}),
          .flow_label = path.ends.shifted_flow_label.get() >> wire::kFlowLabelShift,
          .traffic_class = path.traffic_class,
          .hop_limit = path.hop_limit,
          .service_level = path.service.service_level.get(),
          .ack_timeout = path.service.ack_timeout.get()};
}

template <class Wire>
ib_cm::Bytes information_of(const Wire& message) {
  return ib_cm::Bytes{message.information}.first(message.information_length.get());
}

ib_cm::Rtu from_wire(const wire::Rtu& rtu) { return {rtu.private_data}; }
ib_cm::Dreq from_wire(const wire::Dreq& dreq) { return {dreq.private_data}; }
ib_cm::Drep from_wire(const wire::Drep& drep) { return {drep.private_data}; }

ib_cm::Rej from_wire(const wire::Rej& rej) {
  return {ib_cm::RejectReason{rej.reason.get()}, information_of(rej), rej.private_data};
}

ib_cm::Mra from_wire(const wire::Mra& mra) {
  return {.service_timeout = mra.service_timeout.get(), .private_data = mra.private_data};
}

ib_cm::Apr from_wire(const wire::Apr& apr) {
  return {ib_cm::AprStatus{apr.status}, information_of(apr), apr.private_data};
}

ib_cm::SidrReq from_wire(const wire::SidrReq& request) {
  return {.service_id = request.service_id.get(), .private_data = request.private_data};
}

ib_cm::SidrRep from_wire(const wire::SidrRep& reply) {
  return {.status = ib_cm::SidrStatus{reply.status},
          .qp_number = reply.qp_number.get(),
          .qkey = reply.qkey.get(),
          .ece = {.vendor_id = std::uint32_t{reply.ece_vendor_high} << 16 | reply.ece_vendor_low.get()},
          .information = information_of(reply),
          .private_data = reply.private_data};
}

}  // namespace

std::optional<ibv_qp_type> answering_qp_type(const wire::Req& req) {
  if (req.transport.get() == wire::kTransportRc) return IBV_QPT_RC;
  if (req.transport.get() == wire::kTransportUc) return IBV_QPT_UC;
  if (req.transport.get() == wire::kTransportExtended && req.extended_transport.get() == wire::kExtendedTransportXrc) {
    return IBV_QPT_XRC_RECV;
  }
  return std::nullopt;
}

ib_cm::Req from_wire(const wire::Req& req) {
  const bool has_alternate = req.alternate.ends.local_lid.get() != 0;
  return {.service_id = req.service_id.get(),
          .primary = path_of(req.primary),
          .alternate = has_alternate ? std::optional{path_of(req.alternate)} : std::nullopt,
          .qp_number = req.qp_number.get(),
          .qp_type = answering_qp_type(req).value_or(ibv_qp_type{}),
          .mtu = static_cast<ibv_mtu>(std::min<int>(req.mtu.get(), IBV_MTU_4096)),
          .responder_resources = req.initiator_depth,
          .initiator_depth = req.responder_resources,
          .retry_count = req.retry_count.get(),
          .rnr_retry_count = req.rnr_retry_count.get(),
          .flow_control = req.flow_control.get() != 0,
          .srq = req.srq.get() != 0,
          .remote_response_timeout = req.local_response_timeout.get(),
          .local_response_timeout = req.remote_response_timeout.get(),
          .max_retries = req.max_retries.get(),
          .ece = {.vendor_id = req.ece_vendor.get()},
          .private_data = req.private_data};
}

ib_cm::Rep from_wire(const wire::Rep& rep) {
  const std::uint32_t vendor = rep.ece_vendor_high << 16 | rep.ece_vendor_middle << 8 | rep.ece_vendor_low;
  // An XRC target has its QP number in the EEC field, and 0 in the QP field.
  return {.qp_number = rep.qp_number.get() != 0 ? rep.qp_number.get() : rep.eec_number.get(),
          .responder_resources = rep.initiator_depth,
          .initiator_depth = rep.responder_resources,
          .rnr_retry_count = rep.rnr_retry_count.get(),
          .accepts_alternate = rep.failover.get() == wire::kFailoverAccepted,
          .flow_control = rep.flow_control.get() != 0,
          .srq = rep.srq.get() != 0,
          .ece = {.vendor_id = vendor},
          .private_data = rep.private_data};
}

ib_cm::Lap from_wire(const wire::Lap& lap) { return {path_of(lap.alternate), lap.private_data}; }

ib_cm::Event from_wire(const Datagram& datagram) {
  return std::visit(
      [&datagram](const auto& wire) -> ib_cm::Event {
        auto message = from_wire(wire);
        if constexpr (requires { message.ece; }) message.ece.options = datagram.packet.ece_options;
        if constexpr (requires { message.path; }) message.path = datagram.path_back();
        return message;
      },
      datagram.packet.message);
}

ib_cm::Event QueuedEvent::event() const {
  return std::visit(
      []<class What>(const What& happening) -> ib_cm::Event {
        if constexpr (std::is_same_v<What, Datagram>) {
          return from_wire(happening);
        } else {
          return happening;
        }
      },
      what);
}

}  // namespace verbena::cm
