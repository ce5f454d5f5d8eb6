#include "local/datagram_link.hpp"

#include "device/address_handle.hpp"
#include "device/connection_rules.hpp"
#include "device/multicast_groups.hpp"

namespace verbena::local {
namespace {

// A receiver that has made no room for this long is stopped, and must not hold up datagrams to others.
constexpr auto kFullRingTimeout = std::chrono::milliseconds{500};
constexpr std::size_t kMostDestinationsKept = 65536;

Verdict drop(shm::QpCounters::Count& count) {
  count.add();
  return Verdict::done();
}

}  // namespace

Verdict DatagramLink::execute(const SendRequest& request, const device::Buffers& buffers) {
  const SendRequest::Datagram& datagram = request.datagram;
  if (arrives_here(datagram.route)) {
    const bool is_multicast = datagram.route.is_global && datagram.route.destination.is_multicast();
    VERBENA_UNLESS_DONE(is_multicast ? send_to_group(request, buffers) : send_to(datagram.qp_number, request, buffers));
  } else if (const Status arrives = device::check_arrives_here(peers_.self().session(), datagram.route); !arrives) {
    counters().dropped_no_qp.add();
    device::report_drop(*request.operation, context_.number, datagram.qp_number, arrives.error());
  }
  count_psn();
  return Verdict::done();
}

inline bool DatagramLink::arrives_here(const shm::Route& route) {
  const shm::StateWord status = context_.record->status.load(std::memory_order_relaxed);
  if (good_route_ && good_route_->second == status && good_route_->first == route) [[likely]]
    return true;
  if (context_.record->is_path_down() || !device::check_arrives_here(peers_.self().session(), route)) return false;
  good_route_.emplace(route, status);
  return true;
}

Verdict DatagramLink::send_to_group(const SendRequest& request, const device::Buffers& buffers) {
  if (request.datagram.qp_number != device::kMulticastQpNumber) {
    device::report_drop(*request.operation, context_.number, request.datagram.qp_number,
                        Error{0, "its address is a multicast group's, which needs remote_qpn 0xffffff"});
    return Verdict::done();
  }
  const IpAddress& gid = request.datagram.route.destination;
  const std::uint32_t epoch = peers_.self().session().presence().multicast_epoch.load();
  auto group = groups_.find(gid);
  if (group == groups_.end() || (group->second.epoch != epoch && members_served_ == 0)) {
    auto members = peers_.self().session().group_members(device::multicast_group_name(gid));
    if (!members) return Fault{faults::kOutOfResources, members.error()};
    if (groups_.size() >= device::kMaxMulticastGroups) groups_.clear();
    group = groups_.insert_or_assign(gid, Group{epoch, std::move(*members)}).first;
  }
  for (const auto& members = group->second.members; members_served_ < members.size(); ++members_served_) {
    if (members[members_served_] == context_.number && context_.blocks_own_multicast) continue;
    VERBENA_UNLESS_DONE(send_to(members[members_served_], request, buffers));
  }
  members_served_ = 0;
  return Verdict::done();
}

// Null if no process has that QP.
Result<DatagramLink::Destination*> DatagramLink::find(std::uint32_t qp_number) {
  last_ = nullptr;
  if (const auto known = destinations_.find(qp_number); known != destinations_.end()) {
    if (known->second.peer->presence().is_alive()) return last_ = &known->second;
  }
  if (destinations_.size() >= 2 * kept_at_last_sweep_) {
    std::erase_if(destinations_, [](const auto& entry) { return !entry.second.peer->presence().is_alive(); });
    kept_at_last_sweep_ = destinations_.size();
  }
  if (destinations_.size() >= kMostDestinationsKept) {
    destinations_.clear();
    kept_at_last_sweep_ = 0;
  }
  auto peer = peers_.find(shm::slot_of_number(qp_number));
  if (!peer && Peers::is_absence(peer.error())) return nullptr;
  VERBENA_TRY(peer);
  VERBENA_TRY((*peer)->view().qps().map(shm::index_of_number(qp_number)));
  return last_ = &(destinations_[qp_number] = {qp_number, std::move(*peer)});
}

inline Verdict DatagramLink::send_to(std::uint32_t qp_number, const SendRequest& request,
                                     const device::Buffers& buffers) {
  if (!is_last(qp_number)) [[unlikely]] {
    const auto found = find(qp_number);
    if (!found) return Fault{faults::kOutOfResources, found.error()};
    if (*found == nullptr) {
      const auto cause = peers_.self().session().neighbours().explain_empty_slot(shm::slot_of_number(qp_number));
      device::report_drop(*request.operation, context_.number, qp_number,
                          cause.value_or(Error{0, "no process of this fabric has that QP; check remote_qpn"}));
      return drop(counters().dropped_no_qp);
    }
  }

  const Datagram datagram{request.datagram.route, request.opcode(),
                          request.flags,          static_cast<std::uint32_t>(request.length),
                          request.immediate,      request.datagram.qkey};
  return deliver(*last_, datagram, [&](std::byte* to) { buffers.gather(to); });
}

[[gnu::flatten]] bool DatagramLink::try_fast_path(const ibv_send_wr& wr, const std::byte* data, std::uint32_t length) {
  const auto& to = wr.wr.ud;
  const bool is_send = device::kOperations[wr.opcode].kind == Operation::Kind::send;
  if (!is_send || to.ah == nullptr || length > port_.mtu()) return false;
  const shm::Route& route = static_cast<const device::AddressHandle*>(to.ah)->route();
  if (!is_last(to.remote_qpn) || route.destination.is_multicast() || !arrives_here(route)) return false;
  const Datagram datagram{route, wr.opcode, wr.send_flags, length, wr.imm_data, to.remote_qkey};
  if (!deliver(*last_, datagram, [&](std::byte* place) { copy_bytes(place, data, length); }).is_done()) return false;
  count_psn();
  return true;
}

// Members of a multicast group often only send, so a datagram that they miss is not reported.
Verdict DatagramLink::explain_drop(shm::QpCounters::Count& counter, const Destination& destination,
                                   const Datagram& datagram, Error why) const {
  why.set_process(destination.peer->presence().pid);
  if (!datagram.route.destination.is_multicast())
    device::report_drop(device::kOperations[datagram.opcode], context_.number, destination.number, why);
  return drop(counter);
}

// Has no effect unless it returns "done".
inline Verdict DatagramLink::deliver(Destination& destination, const Datagram& datagram, auto write_payload) {
  const std::uint32_t qp_number = destination.number;
  const std::uint32_t index = shm::index_of_number(qp_number);
  const shm::QpRecord& responder = destination.peer->view().qps()[index];
  const device::HazardGuard guard{destination.peer->accessor(), shm::QueueId::of_qp(index), device::kNoKey};
  if (const shm::StateWord status = responder.status.load(); destination.validated != status) [[unlikely]] {
    if (status.is_changing() && status.receives()) return Verdict::waiting("the peer is modifying its QP");
    if (MaybeFault fault = device::check_receives(qp_number, status, responder, IBV_QPT_UD))
      return explain_drop(counters().dropped_no_qp, destination, datagram, fault->why);
    if (responder.is_path_down()) return drop(counters().dropped_no_qp);
    auto receiver = Receiver::open(*destination.peer, qp_number);
    if (!receiver) return Fault{faults::kOutOfResources, receiver.error()};
    destination.receiver = std::move(*receiver);
    destination.validated = status;
    destination.gid = {};
  }
  if (const IpAddress& gid = datagram.route.destination; is_shared_ && gid != destination.gid) [[unlikely]] {
    if (datagram.route.is_global && !gid.is_multicast() && !destination.peer->presence().has_gid(gid)) {
      return explain_drop(counters().dropped_no_qp, destination, datagram,
                          Error{0, "{} is no address of that QP's process{pid}; check dgid and remote_qpn", gid});
    }
    destination.gid = gid;
  }
  if (const std::uint32_t qkey = device::qkey_to_send(datagram.qkey, *context_.record); qkey != responder.attr.qkey)
      [[unlikely]]
    return explain_drop(counters().dropped_qkey, destination, datagram,
                        device::explain_qkey(qkey, responder.attr.qkey));

  Receiver& receiver = *destination.receiver;
  RingWriter& ring = receiver.ring();
  const std::scoped_lock locked{ring.lock()};
  shm::RingEntry::Header header =
      receiver.header_for(datagram.opcode, datagram.flags, datagram.length, datagram.immediate, context_.number);
  header.flags |= shm::RingEntry::kHasPayload;
  ring.note_route(header, datagram.route);
  if (!ring.has_room(header)) [[unlikely]] {
    if (ring.time_full() > kFullRingTimeout)
      return explain_drop(counters().dropped_refused, destination, datagram,
                          Error{0, "the receiver{pid} takes no datagrams; is it stopped?"});
    return Verdict::waiting("the peer has not yet made room for the datagram");
  }
  if (receiver.next(self_) == nullptr) [[unlikely]]
    return explain_drop(counters().dropped_no_receive, destination, datagram, device::explain_no_receive(qp_number));
  header.srq_request = receiver.claim();
  ring.publish(header, write_payload, &datagram.route);
  receiver.consume(/*is_only_sender=*/false);
  return Verdict::done();
}

}  // namespace verbena::local
