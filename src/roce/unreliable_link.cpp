#include "roce/unreliable_link.hpp"

#include "device/connection_rules.hpp"
#include "roce/routing.hpp"

namespace verbena::roce {

using device::MaybeFault;
using device::SendRequest;
using device::Verdict;

UnreliableLink::UnreliableLink(Station& station, device::Requester& qp, std::unique_ptr<device::Link> in_memory)
    : station_(station), qp_(qp), own_(*qp.record), in_memory_(std::move(in_memory)) {
  const Station::Turn turn{station_};
  throttle_ = &station_.add_throttle(qp_.number);
}

UnreliableLink::~UnreliableLink() {
  const Station::Turn turn{station_};
  station_.remove_throttle(qp_.number);
  destination_.reset();
}

void UnreliableLink::on_modified() { paths_.copy_from(own_, qp_.number, station_.outlet()); }

void UnreliableLink::abandon() {
  packets_sent_ = 0;
  if (in_memory_) in_memory_->abandon();
}

bool UnreliableLink::try_at_once(const ibv_send_wr& wr, const std::byte* data, std::uint32_t length) {
  // It takes only what stays within the fabric.
  return in_memory_ && !station_.device().process.settings().forces_roce && in_memory_->try_at_once(wr, data, length);
}

Verdict UnreliableLink::execute(const SendRequest& request, const device::Buffers& buffers) {
  if (!in_memory_) return send_message(request, buffers);
  const fabric::Session& session = station_.device().process.session();
  const shm::Route& route = request.datagram.route;
  if (!travels_on_wire(session, route)) return in_memory_->execute(request, buffers);
  if (!route.destination.is_multicast() || session.settings().forces_roce) return send_datagram(request, buffers);

  // A group has members both here and elsewhere.
  const std::uint32_t psn = qp_.next_psn;
  VERBENA_UNLESS_DONE(in_memory_->execute(request, buffers));
  qp_.next_psn = psn;
  return send_datagram(request, buffers);
}

Verdict UnreliableLink::send_message(const SendRequest& request, const device::Buffers& buffers) {
  const Station::Turn turn{station_};
  const Way& way = paths_.way(own_);
  aim_at(own_.path().route.destination, paths_.dest_qp());
  const ibv_mtu mtu = own_.attr.path_mtu;
  for (; packets_sent_ < device::packet_count(request.length, mtu); ++packets_sent_) {
    const Segment segment = Segment::of(request.length, packets_sent_, device::mtu_bytes(mtu));
    wire::Packet packet = packet_of(request, wire::Service::uc, segment);
    address_packet(packet, own_, paths_.dest_qp());
    VERBENA_UNLESS_DONE(send_packet(way, packet, buffers, segment));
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

  const Station::Turn turn{station_};
  aim_at(to.route.destination, packet.dest_qp);
  const Way way = own_.is_severed() ? kNoWay : station_.outlet().datagram_way(to.route, qp_.number, packet.dest_qp);
  return send_packet(way, packet, buffers, whole);
}

void UnreliableLink::aim_at(const IpAddress& address, std::uint32_t qp_number) {
  destination_.reset();
  if (address.is_multicast()) return;
  try {
    destination_ = station_.destination(address, qp_number);
  } catch (const std::bad_alloc&) {  // The packet still goes, unpaced.
  }
}

Verdict UnreliableLink::send_packet(const Way& way, wire::Packet& packet, const device::Buffers& buffers,
                                    Segment segment) {
  const os::Instant now = os::Clock::now();
  const bool is_paced = destination_ && way.socket != nullptr;
  const bool must_wait =
      is_paced && (destination_->pause.holds(now) || throttle_->holds(way.envelope.destination, now));
  const bool was_paused = std::exchange(is_paused_, must_wait);
  if (is_paused_) {
    if (!was_paused) station_.counters().add(shm::Counter::pauses);
    mark(way, packet, now);
    return Verdict::waiting("the receiver has not yet taken the packets before it");
  }
  if (MaybeFault fault = station_.pages().check(
          device::faults::kLocalProtection, buffers, segment, device::PageCheck::Use::reading, !packet.is_last,
          qp_.is_posting ? device::PageCheck::For::caller : device::PageCheck::For::peer)) {
    return *fault;
  }
  packet.psn = std::exchange(qp_.next_psn, (qp_.next_psn + 1) & kMask24);
  buffers.gather(segment, station_.outlet().emit(way, packet, segment.size));
  if (!is_paced) return Verdict::done();
  destination_->pause.on_sent(segment.size);
  mark(way, packet, now);
  return Verdict::done();
}

void UnreliableLink::mark(const Way& way, const wire::Packet& beside, os::Instant now) {
  const std::optional<std::uint32_t> psn = destination_->pause.take_marker(now);
  if (!psn) return;
  station_.outlet().emit(way, {.service = wire::Service::vendor,
                               .function = wire::Function::marker,
                               .mig_req = beside.mig_req,
                               .dest_qp = beside.dest_qp,
                               .psn = *psn,
                               .qkey = beside.qkey,
                               .source_qp = qp_.number});
}

}  // namespace verbena::roce
