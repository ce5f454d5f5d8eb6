#include "roce/reliable_link.hpp"

#include "device/connection_rules.hpp"
#include "device/hazard_guard.hpp"

namespace verbena::roce {

ReliableLink::ReliableLink(WireContext& wire_context, device::SendContext& qp, const IpAddress& peer,
                           std::uint32_t dest_qp)
    : wire_(wire_context), qp_(qp), own_(*qp.record) {
  unlaunched_.reserve(own_.cap.max_send_wr);
  // The members are assigned last: if memory runs out, these objects must be destroyed while the lock is held.
  const WireContext::Lock wire_lock{wire_};
  std::shared_ptr<Destination> destination = wire_.destination(peer, dest_qp);
  Host& host = *this;
  auto requester = std::make_unique<Requester>(host, destination->congestion, wire_.counters(), own_.cap.max_send_wr);
  wire_.add(qp_.number, *this);
  destination_ = std::move(destination);
  requester_ = std::move(requester);
}

ReliableLink::~ReliableLink() {
  cancel();
  const WireContext::Lock wire_lock{wire_};
  wire_.remove(qp_.number, *this);
  requester_.reset();
  destination_.reset();
}

void ReliableLink::on_modified() {
  const WireContext::Lock wire_lock{wire_};
  paths_.copy_from(own_, qp_.number, wire_.tx_path());
  const ibv_qp_attr& attr = own_.attr;
  requester_->attributes = {service_of(own_.type), attr.path_mtu,  attr.max_rd_atomic, paths_.timeout(own_),
                            attr.retry_cnt,        attr.rnr_retry, attr.dest_qp_num};
  if (own_.status.load().state == IBV_QPS_RTR) requester_->start_at(qp_.next_psn);
}

Verdict ReliableLink::execute(const SendRequest& request, const device::Buffers& /*buffers*/) {
  unlaunched_.push_back(&request);
  qp_.next_psn = (qp_.next_psn + device::packet_count(request.length, own_.attr.path_mtu)) & kMask24;
  return Verdict::in_flight();
}

void ReliableLink::launch() {
  const WireContext::Lock wire_lock{wire_};
  for (const SendRequest* request : unlaunched_) requester_->submit(*request);
  unlaunched_.clear();
  if (requester_->should_gather()) return wire_.gather(*this);
  if (qp_.is_posting) serves_ = device::PageCheck::For::caller;
  send_gathered(os::Clock::now());
  serves_ = device::PageCheck::For::peer;
}

void ReliableLink::send_gathered(os::Instant now) {
  requester_->launch(now);
  ack_delay.on_post(now);
  wire_.acknowledgements().send_of(qp_.number);
}

Verdict ReliableLink::take_outcome() {
  const bool has_failed = has_failed_.load(std::memory_order_acquire);
  if (outcomes_taken_ != finished_.load(std::memory_order_acquire)) {
    ++outcomes_taken_;
    return Verdict::done();
  }
  return has_failed ? *requester_->failure() : Verdict::in_flight();
}

void ReliableLink::cancel() {
  unlaunched_.clear();
  const WireContext::Lock wire_lock{wire_};
  wire_.acknowledgements().send_of(qp_.number);
  requester_->cancel();
  destination_->congestion.serve(os::Clock::now());
}

void ReliableLink::on_response(const wire::Packet& packet, wire::Payload payload, os::Instant now) {
  requester_->attributes.timeout = paths_.timeout(own_);  // The peer may have caused a migration.
  requester_->on_response(packet, payload, now);
}

void ReliableLink::on_time(os::Instant now) {
  if (const std::optional<Requester::Wait> wait = requester_->wait()) explain_if_long(*wait, now);
  requester_->on_time(now);
}

void ReliableLink::explain_if_long(const Requester::Wait& wait, os::Instant now) {
  if (wait.rnr_timer && wire_.device().watcher != nullptr && std::exchange(warned_packet_, wait.packet) != wait.packet)
    device::warn_of_rnr_timer(*wait.request, qp_.number, *wait.rnr_timer);
  if (std::exchange(awaited_packet_, wait.packet) != wait.packet) explain_at_ = now + kLongWait;
  if (now < explain_at_) return;
  explain_at_ = os::Instant::max();
  device::report_long_wait(
      *wait.request, qp_.number,
      wait.rnr_timer ? device::explain_not_ready(requester_->attributes.dest_qp, requester_->attributes.rnr_retry).why
                     : Error{0, "QP {x} does not answer; check dgid and dest_qp_num, and that it is in RTR",
                             requester_->attributes.dest_qp});
}

// The key may have been deregistered since the request was posted, so it is checked for each packet.
inline MaybeFault ReliableLink::use_memory(const SendRequest& request, Segment segment, device::PageCheck::Use use,
                                           auto copy) {
  const device::HazardGuard guard{wire_.device().process.responder_accessor(), shm::QueueId::none(), device::kAnyLkey};
  device::Buffers buffers;
  if (MaybeFault fault = check_gather_list(qp_.scope, request, buffers)) return fault;
  if (MaybeFault fault = wire_.device().memory.redirect(faults::kLocalProtection, buffers)) return fault;
  const bool goes_on = segment.offset + segment.size < request.length;
  if (MaybeFault fault = wire_.pages().check(faults::kLocalProtection, buffers, segment, use, goes_on, serves_))
    return fault;
  copy(buffers);
  return std::nullopt;
}

MaybeFault ReliableLink::transmit(wire::Packet& packet, const SendRequest& request, Segment payload) {
  address_packet(packet, own_, paths_.dest_qp());
  if (request.operation->returns_data()) {  // Its buffers are not checked until the response comes.
    wire_.tx_path().emit(paths_.egress(own_), packet, 0);
    return std::nullopt;
  }
  return use_memory(request, payload, device::PageCheck::Use::reading, [&](const device::Buffers& buffers) {
    buffers.gather(payload, wire_.tx_path().emit(paths_.egress(own_), packet, payload.size));
  });
}

MaybeFault ReliableLink::scatter(const SendRequest& request, std::uint32_t offset, wire::Payload bytes) {
  const auto size = static_cast<std::uint32_t>(bytes.size());
  return use_memory(request, {offset, size}, device::PageCheck::Use::writing,
                    [&](const device::Buffers& buffers) { buffers.scatter(offset, bytes.data(), size); });
}

void ReliableLink::on_outcome() {
  finished_.store(requester_->finished(), std::memory_order_release);
  has_failed_.store(requester_->failure().has_value(), std::memory_order_release);
  wire_.device().progress.backlog().add(shm::index_of_number(qp_.number), false);
  wire_.note_waiting_work();
}

bool ReliableLink::migrate() {
  if (!own_.has_alternate_path.load() || !own_.peer_has_alternate_path.load()) return false;
  wire_.device().process.view().migrate_qp(shm::index_of_number(qp_.number), own_.migrations.load());
  requester_->attributes.timeout = paths_.timeout(own_);
  return true;
}

}  // namespace verbena::roce
