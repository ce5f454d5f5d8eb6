#include "roce/dispatcher.hpp"

#include "device/completion_queue.hpp"
#include "device/connection_rules.hpp"
#include "os/backoff.hpp"

namespace verbena::roce {
namespace {

using shm::Counter;
using wire::Function;
using wire::Service;

constexpr std::uint16_t kPartitionMask = 0x7fff;  // The top bit of a P_Key is membership; this port is a full member.

bool matches_qp_type(const wire::Packet& packet, ibv_qp_type type) {
  switch (packet.service) {
    case Service::xrc: return type == (packet.is_request() ? IBV_QPT_XRC_RECV : IBV_QPT_XRC_SEND);
    case Service::cnp: return true;
    case Service::vendor: return type == IBV_QPT_UC || type == IBV_QPT_UD;
    default: return packet.service == service_of(type);
  }
}

bool arrives_on(const wire::Envelope& envelope, const shm::Path& path) {
  return envelope.source == path.route.destination && envelope.destination == path.route.source;
}

// Follows automatic path migration. A packet without MigReq says that its sender has an alternate path loaded; one with
// MigReq on the alternate path, that the sender has migrated.
bool is_from_peer(const DestinationQp& qp, const udp::Received& received) {
  shm::QpRecord& record = qp.record;
  const bool is_on_primary = arrives_on(*received.envelope, record.path());
  if (!record.has_alternate_path.load(std::memory_order_relaxed) || received.packet.service == Service::cnp) [[likely]]
    return is_on_primary;
  if (!received.packet.mig_req) {
    if (is_on_primary) record.peer_has_alternate_path.store(true);
    return is_on_primary;
  }
  const std::uint32_t migrations = record.migrations.load();
  if (!arrives_on(*received.envelope, record.paths[1 - migrations % 2])) return is_on_primary;
  if (record.is_path_down(1 - migrations % 2)) return is_on_primary;
  if (!is_on_primary || record.peer_has_alternate_path.load())
    qp.home->migrate_qp(shm::index_of_number(qp.number), migrations);
  return true;
}

bool has_qkey(const wire::Packet& packet) {
  return packet.service == Service::ud || packet.function == Function::marker;
}

// The egress to the sender of a packet that the QP has accepted.
Egress egress_back(const TxPath& tx_path, const DestinationQp& qp, const udp::Received& received) {
  if (qp.record.type != IBV_QPT_UD) return qp.egress(tx_path);
  const wire::Envelope& envelope = *received.envelope;
  return tx_path.datagram_egress({.source = envelope.destination,
                                  .destination = envelope.source,
                                  .flow_label = envelope.flow_label,
                                  .traffic_class = envelope.traffic_class},
                                 qp.number, received.packet.source_qp);
}

}  // namespace

void Dispatcher::begin_batch(Origin origin, os::Instant now) {
  origin_ = origin;
  now_ = now;
  ++batches_;
}

[[gnu::flatten]] void Dispatcher::dispatch(const udp::Received& received) {
  const wire::Packet& packet = received.packet;
  const std::uint32_t slot = shm::slot_of_number(packet.dest_qp);
  if (slot == device_.process.slot()) [[likely]]
    return dispatch_to_qp(device_.process.shared_view(), packet.dest_qp, received);
  if (origin_ != Origin::forwarded) return forward(slot, received);

  // The process of an XRC target passes each request on to that of its SRQ.
  if (packet.service != Service::xrc || !packet.is_request()) return drop(Counter::dropped_no_qp);
  const auto home = device_.neighbours.view_of(slot);
  home ? dispatch_to_qp(*home, packet.dest_qp, received) : drop(Counter::dropped_no_qp);
}

void Dispatcher::dispatch_to(std::uint32_t qp_number, const udp::Received& received) {
  dispatch_to_qp(device_.process.shared_view(), qp_number, received);
}

void Dispatcher::drop(Counter counter, const udp::Received& received, const Error& why) const {
  drop(counter);
  // Members of a multicast group often only send, so a datagram that they miss is not reported.
  if (!received.envelope->destination.is_multicast()) report_dropped_packet(received, why);
}

[[gnu::noinline]] void Dispatcher::forward(std::uint32_t slot, const udp::Received& received) const {
  const bool has_gone = device_.process.session().udp_port()->forward(slot, *received.envelope, received.bytes);
  wire_.counters().add(has_gone ? Counter::forwarded : Counter::dropped_busy);
}

[[gnu::noinline, gnu::flatten]] void Dispatcher::dispatch_to_qp(const std::shared_ptr<shm::ProcessView>& home,
                                                                std::uint32_t number, const udp::Received& received) {
  const wire::Packet& packet = received.packet;
  if ((packet.pkey & kPartitionMask) != kPartitionMask) return drop(Counter::dropped_pkey);
  const std::uint32_t index = shm::index_of_number(number);
  // Getting the view of another process has registered this one as an accessor there.
  shm::AccessorRecord& accessor = home == device_.process.shared_view()
                                      ? device_.process.responder_accessor()
                                      : home->tables().accessors[device_.process.slot()];
  const device::HazardGuard guard{accessor, shm::QueueId::of_qp(index), device::kNoKey};
  shm::QpRecord& record = home->qps()[index];
  const DestinationQp qp{home, number, record, record.status.load(),
                         origin_ == Origin::poll ? device::PageCheck::For::caller : device::PageCheck::For::peer};
  if (!qp.status.exists()) return drop(Counter::dropped_no_qp);
  if (!qp.status.receives() || qp.status.is_changing()) return drop(Counter::dropped_qp_state);
  if (!matches_qp_type(packet, record.type)) return drop(Counter::dropped_no_qp);

  if (record.type == IBV_QPT_UD) {
    if (has_qkey(packet) && packet.qkey != record.attr.qkey)
      return drop(Counter::dropped_qkey, received, device::explain_qkey(packet.qkey, record.attr.qkey));
  } else if (!record.uses_wire.load(std::memory_order_relaxed) || !is_from_peer(qp, received)) {
    return drop(
        Counter::dropped_wrong_source, received,
        Error{0, "it was sent to {}, but the QP is connected from {} to {}; check dgid and sgid_index at both ends",
              received.envelope->destination, record.path().route.source, record.path().route.destination});
  }

  if (record.is_path_down()) return drop(Counter::dropped_on_purpose);

  if (packet.service == Service::vendor) return take_marker(qp, received);
  if (packet.service == Service::cnp) return take_cnp(qp, received);
  if (wire::is_marked(received.envelope->traffic_class)) [[unlikely]]
    answer_congestion_mark(qp, received);
  if (packet.service == Service::ud) return take_datagram(qp, received);
  if (packet.is_request()) return take_request(qp, received);
  if (WireContext::Sender* sender = wire_.find(number)) sender->on_response(packet, received.payload, now_);
}

[[gnu::noinline]] void Dispatcher::answer_congestion_mark(const DestinationQp& qp,
                                                          const udp::Received& received) const {
  const wire::Packet& packet = received.packet;
  // No CNP for multicast, as all members would send one at once. A forwarded XRC request has had its CNP already.
  if (received.envelope->destination.is_multicast() || qp.home != device_.process.shared_view()) return;
  wire_.counters().add(Counter::congestion_marks);
  // This end's window paces READ responses, so it is the one to shrink.
  if (packet.function == Function::read_response) wire_.slow_down(qp.number, received.envelope->source, now_);

  const Result<shm::ResponderRecord*> record = map_responder_record(*qp.home, shm::index_of_number(qp.number));
  if (!record || now_ < (*record)->next_cnp) return;
  (*record)->next_cnp = now_ + kCnpInterval;
  Egress egress = egress_back(wire_.tx_path(), qp, received);
  egress.envelope.traffic_class = wire::kCnpTrafficClass;
  wire_.tx_path().emit(egress,
                       {.service = Service::cnp,
                        .function = Function::congestion_notification,
                        .dest_qp = packet.service == Service::ud ? packet.source_qp : qp.record.attr.dest_qp_num});
  wire_.counters().add(Counter::congestion_notifications_sent);
}

[[gnu::noinline]] void Dispatcher::take_cnp(const DestinationQp& qp, const udp::Received& received) const {
  wire_.counters().add(Counter::congestion_notifications);
  wire_.slow_down(qp.number, received.envelope->source, now_);
}

inline void Dispatcher::take_request(const DestinationQp& qp, const udp::Received& received) {
  const Result<shm::ResponderRecord*> mapped = map_responder_record(*qp.home, shm::index_of_number(qp.number));
  if (!mapped) return drop(Counter::dropped_busy);
  shm::ResponderRecord& record = **mapped;
  if (received.packet.service == Service::xrc) return take_xrc_request(qp, record, received);
  ResponderContext{wire_, xrc_claims_, qp, record.state, received}.take(batches_);
}

[[gnu::noinline]] void Dispatcher::take_xrc_request(const DestinationQp& qp, shm::ResponderRecord& record,
                                                    const udp::Received& received) {
  // If no process has the SRQ, this one sends the NAK.
  const std::uint32_t srq_slot = shm::slot_of_number(received.packet.srq);
  if (srq_slot != device_.process.slot() && qp.home == device_.process.shared_view()) {
    const auto owner = device_.neighbours.view_of(srq_slot);
    if (owner || owner.error().code() != ESRCH) return forward(srq_slot, received);
  }
  if (!acquire(record)) return drop(Counter::dropped_busy);
  const auto release = [](shm::ResponderRecord* held) { held->holder.store(0, std::memory_order_release); };
  const std::unique_ptr<shm::ResponderRecord, decltype(release)> held{&record};
  ResponderContext{wire_, xrc_claims_, qp, record.state, received}.take(batches_ << shm::kSlotBits |
                                                                        device_.process.slot());
}

// Gives up if the holder is stopped. The packet is then dropped, and the requester retries.
bool Dispatcher::acquire(shm::ResponderRecord& record) const {
  const std::uint64_t self = device_.process.id().value;
  shm::ProcessId holder;
  for (os::Backoff backoff; !backoff.is_sleeping(); backoff.pause()) {
    holder = {};
    if (record.holder.compare_exchange_strong(holder.value, self)) return true;
  }
  const auto view = device_.neighbours.view_of(holder.slot());
  const bool is_dead = view ? (*view)->presence().id != holder : view.error().code() == ESRCH;
  return is_dead && record.holder.compare_exchange_strong(holder.value, self);
}

void Dispatcher::take_datagram(const DestinationQp& qp, const udp::Received& received) const {
  device::ReceiveSource source;
  if (!source.open_qp(*qp.home, qp.number)) return drop(Counter::dropped_busy);
  if (source.next(device_.process.id()) == nullptr)
    return drop(Counter::dropped_no_receive, received, device::explain_no_receive(qp.number));
  const wire::Envelope& envelope = *received.envelope;
  const shm::Route route{.source = envelope.source,
                         .destination = envelope.destination,
                         .flow_label = envelope.flow_label,
                         .traffic_class = envelope.traffic_class,
                         .hop_limit = envelope.hop_limit,
                         .is_global = true};
  const wire::Packet& packet = received.packet;
  const std::uint32_t claim = source.claim();
  source.consume(/*is_only_sender=*/false);
  device::CompletionQueue& cq = *device_.cqs.find(source.cq());
  cq.deliver_from_wire({.operation = request_of(packet).operation,
                        .payload = received.payload.data(),
                        .route = &route,
                        .length = static_cast<std::uint32_t>(received.payload.size()),
                        .immediate = packet.immediate,
                        .qp_number = qp.number,
                        .source_qp = packet.source_qp,
                        .srq = source.srq(),
                        .srq_request = claim,
                        .solicited = packet.solicited},
                       qp.reader);
}

[[gnu::noinline]] void Dispatcher::take_marker(const DestinationQp& qp, const udp::Received& received) const {
  const wire::Packet& packet = received.packet;
  const wire::Envelope& envelope = *received.envelope;
  if (packet.function == Function::marker_echo) {
    Destination* destination = wire_.find_destination(envelope.source, packet.source_qp);
    if (destination == nullptr) return drop(Counter::dropped_stale_response);
    destination->pacer.on_echo(packet.psn);
    return wire_.note_waiting_work();
  }
  wire::Packet echo{
      .service = Service::vendor, .function = Function::marker_echo, .psn = packet.psn, .source_qp = qp.number};
  address_packet(echo, qp.record, packet.source_qp);
  wire_.tx_path().emit(egress_back(wire_.tx_path(), qp, received), echo);
}

}  // namespace verbena::roce
