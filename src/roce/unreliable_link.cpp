#include "roce/unreliable_link.hpp"

#include "device/connection_rules.hpp"
#include "roce/routing.hpp"

namespace verbena::roce {

UnreliableLink::UnreliableLink(WireContext& wire_context, device::SendContext& qp,
                               std::unique_ptr<device::Link> local_link)
    : wire_(wire_context), qp_(qp), own_(*qp.record), local_link_(std::move(local_link)) {
  const WireContext::Lock wire_lock{wire_};
  throttle_ = &wire_.add_throttle(qp_.number);
}

UnreliableLink::~UnreliableLink() {
  const WireContext::Lock wire_lock{wire_};
  wire_.remove_throttle(qp_.number);
  destination_.reset();
}

void UnreliableLink::on_modified() { paths_.copy_from(own_, qp_.number, wire_.tx_path()); }

void UnreliableLink::cancel() {
  packets_sent_ = 0;
  if (local_link_) local_link_->cancel();
}

bool UnreliableLink::try_fast_path(const ibv_send_wr& wr, const std::byte* data, std::uint32_t length) {
  // Only the local link has a fast path.
  return local_link_ && !wire_.device().process.settings().forces_roce && local_link_->try_fast_path(wr, data, length);
}

Verdict UnreliableLink::execute(const SendRequest& request, const device::Buffers& buffers) {
  if (!local_link_) return send_message(request, buffers);
  const fabric::Session& session = wire_.device().process.session();
  const shm::Route& route = request.datagram.route;
  if (!travels_on_wire(session, route)) return local_link_->execute(request, buffers);
  if (!route.destination.is_multicast() || session.settings().forces_roce) return send_datagram(request, buffers);

  // A group may have members both in this fabric and elsewhere, so the datagram goes both ways, with one PSN.
  const std::uint32_t psn = qp_.next_psn;
  VERBENA_UNLESS_DONE(local_link_->execute(request, buffers));
  qp_.next_psn = psn;
  return send_datagram(request, buffers);
}

Verdict UnreliableLink::send_message(const SendRequest& request, const device::Buffers& buffers) {
  const WireContext::Lock wire_lock{wire_};
  const Egress& egress = paths_.egress(own_);
  set_destination(own_.path().route.destination, paths_.dest_qp());
  const ibv_mtu mtu = own_.attr.path_mtu;
  for (; packets_sent_ < device::packet_count(request.length, mtu); ++packets_sent_) {
    const Segment segment = Segment::of(request.length, packets_sent_, device::mtu_bytes(mtu));
    wire::Packet packet = packet_of(request, wire::Service::uc, segment);
    address_packet(packet, own_, paths_.dest_qp());
    VERBENA_UNLESS_DONE(send_packet(egress, packet, buffers, segment));
  }
  packets_sent_ = 0;
  return Verdict::done();
}

Verdict UnreliableLink::send_datagram(const SendRequest& request, const device::Buffers& buffers) {
  const SendRequest::Datagram& to = request.datagram;
  const Segment whole{0, static_cast<std::uint32_t>(request.length)};
  wire::Packet packet = packet_of(request, wire::Service::ud, whole);
  packet.dest_qp = to.qp_number & kMask24;
  packet.source_qp = qp_.number;
  packet.qkey = device::qkey_to_send(to.qkey, own_);
  packet.mig_req = true;

  const WireContext::Lock wire_lock{wire_};
  set_destination(to.route.destination, packet.dest_qp);
  const Egress egress =
      own_.is_path_down() ? kNoEgress : wire_.tx_path().datagram_egress(to.route, qp_.number, packet.dest_qp);
  return send_packet(egress, packet, buffers, whole);
}

void UnreliableLink::set_destination(const IpAddress& address, std::uint32_t qp_number) {
  destination_.reset();
  if (address.is_multicast()) return;
  try {
    destination_ = wire_.destination(address, qp_number);
  } catch (const std::bad_alloc&) {  // The packet still goes, unpaced.
  }
}

Verdict UnreliableLink::send_packet(const Egress& egress, wire::Packet& packet, const device::Buffers& buffers,
                                    Segment segment) {
  const os::Instant now = os::Clock::now();
  const bool is_paced = destination_ && egress.socket != nullptr;
  const bool must_wait =
      is_paced && (destination_->pacer.holds(now) || throttle_->holds(egress.envelope.destination, now));
  const bool was_paused = std::exchange(is_paused_, must_wait);
  if (is_paused_) {
    if (!was_paused) wire_.counters().add(shm::Counter::pauses);
    send_marker_if_due(egress, packet, now);
    return Verdict::waiting("the receiver has not yet taken the packets before it");
  }
  if (MaybeFault fault = wire_.pages().check(
          faults::kLocalProtection, buffers, segment, device::PageCheck::Use::reading, !packet.is_last,
          qp_.is_posting ? device::PageCheck::For::caller : device::PageCheck::For::peer)) {
    return *fault;
  }
  packet.psn = std::exchange(qp_.next_psn, (qp_.next_psn + 1) & kMask24);
  buffers.gather(segment, wire_.tx_path().emit(egress, packet, segment.size));
  if (!is_paced) return Verdict::done();
  destination_->pacer.on_sent(segment.size);
  send_marker_if_due(egress, packet, now);
  return Verdict::done();
}

void UnreliableLink::send_marker_if_due(const Egress& egress, const wire::Packet& beside, os::Instant now) {
  const std::optional<std::uint32_t> psn = destination_->pacer.take_marker(now);
  if (!psn) return;
  wire_.tx_path().emit(egress, {.service = wire::Service::vendor,
                                .function = wire::Function::marker,
                                .mig_req = beside.mig_req,
                                .dest_qp = beside.dest_qp,
                                .psn = *psn,
                                .qkey = beside.qkey,
                                .source_qp = qp_.number});
}

}  // namespace verbena::roce
