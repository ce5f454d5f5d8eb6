#include "roce/responder_context.hpp"

#include <bit>

#include "device/completion_queue.hpp"
#include "device/connection_rules.hpp"
#include "report/report.hpp"
#include "shm/access.hpp"

namespace verbena::roce {

void report_dropped_packet(const udp::Received& received, const Error& why) {
  report("packet-dropped",
         Error{0, "a packet from {} to QP {x} was dropped", received.envelope->source, received.packet.dest_qp}, why);
}

ResponderContext::ResponderContext(WireContext& wire_context, XrcClaims& xrc_claims, const DestinationQp& qp,
                                   shm::ResponderRecord::State& state, const udp::Received& received)
    : wire_(wire_context),
      device_(wire_context.device()),
      xrc_claims_(xrc_claims),
      qp_(qp),
      state_(state),
      received_(received),
      packet_(received.packet),
      scope_{&device_.process.view().keys(), qp.record.pd, qp.record.serial} {}

void ResponderContext::take(std::uint64_t batch) {
  if (state_.epoch != qp_.status.epoch || !state_.has_seen_packet) [[unlikely]]
    state_ = {.epoch = qp_.status.epoch, .responder = {.expected_psn = qp_.record.expected_psn.load()}};
  if (std::exchange(state_.batch, batch) != batch) state_.reads_in_batch = 0;
  if (!std::exchange(state_.has_seen_packet, true) && qp_.status.state == IBV_QPS_RTR) [[unlikely]]
    qp_.home->notify_qp(shm::index_of_number(qp_.number), shm::kNoticeFirstPacket);
  if (is_xrc()) [[unlikely]]
    enter_xrc_srq();

  Responder{*this, state_.responder, wire_.counters(), qp_.record.attr.path_mtu}.on_request(packet_, received_.payload);

  qp_.record.expected_psn.store(state_.responder.expected_psn, std::memory_order_relaxed);
  if (source_ && source_->has_claim()) keep_claim();
}

void ResponderContext::enter_xrc_srq() {
  const std::uint32_t index = shm::index_of_number(packet_.srq);
  if (shm::slot_of_number(packet_.srq) != device_.process.slot() || index >= shm::kMaxSrq) return;
  srq_guard_.emplace(device_.process.responder_accessor(), shm::QueueId::of_srq(index), device::kNoKey);
  const shm::SrqRecord& srq = device_.process.view().srqs()[index];
  const shm::StateWord status = srq.status.load();
  if (!status.exists() || srq.xrc_domain != qp_.record.xrc_domain) return srq_guard_.reset();
  srq_epoch_ = status.epoch;
  scope_ = {&device_.process.view().keys(), srq.pd, 0};
}

inline MaybeFault ResponderContext::check_xrc_srq() const {
  if (!is_xrc() || (srq_guard_ && (state_.claim == 0 || state_.srq_epoch == srq_epoch_))) return std::nullopt;
  return device::explain_xrc_srq(qp_.number, packet_.srq);
}

void ResponderContext::keep_claim() {
  if (state_.claim != 0) return;
  source_->hold();
  state_.claim = source_->claim() + 1;
  state_.srq_epoch = srq_epoch_;
  if (is_xrc()) xrc_claims_.hold(qp_.number, {qp_.home, state_.epoch, source_->srq(), srq_epoch_, source_->claim()});
}

void ResponderContext::respond(wire::Packet& packet) {
  address_packet(packet, qp_.record, qp_.record.attr.dest_qp_num);
  wire_.tx_path().emit(egress(), packet);
}

void ResponderContext::acknowledge(wire::Packet& packet, bool is_due) {
  address_packet(packet, qp_.record, qp_.record.attr.dest_qp_num);
  WireContext::Sender* sender = wire_.find(qp_.number);
  wire_.acknowledgements().owe(qp_.number, egress(), packet, is_due, sender != nullptr ? &sender->ack_delay : nullptr);
}

// Each READ is answered as it comes, so only those of one batch are known to have been in flight together. Soft-RoCE
// rounds the agreed number up to a power of two, so that many are tolerated.
std::uint32_t ResponderContext::count_read() {
  const std::uint32_t reads = ++state_.reads_in_batch, agreed = qp_.record.attr.max_dest_rd_atomic;
  return agreed != 0 && reads <= std::bit_ceil(agreed) ? agreed : reads;
}

MaybeFault ResponderContext::admit(const SendRequest& request, bool is_repeated) {
  if (MaybeFault fault = check_xrc_srq()) return fault;
  const std::uint32_t reads = request.operation->returns_data() && !is_repeated ? count_read() : 0;
  if (MaybeFault fault = check_request(request, qp_.record.attr, qp_.record.attr, reads)) return fault;
  const device::HazardGuard guard{device_.process.responder_accessor(), shm::QueueId::none(),
                                  shm::key_index(request.remote.rkey)};
  device::Buffers buffers;
  if (MaybeFault fault = check_rkey(scope_, request, buffers)) return fault;
  if (device_.watcher != nullptr && request.length != 0) [[unlikely]]
    device_.watcher->check_remote_use(request.remote.rkey, buffers.begin()->range());
  return device_.memory.redirect(faults::kRemoteAccess, buffers);
}

// The key may have been revoked since the message began, so it is checked for each packet.
inline MaybeFault ResponderContext::use_memory(const SendRequest& part, device::PageCheck::Use use, bool goes_on,
                                               auto access) {
  if (MaybeFault fault = check_xrc_srq()) return fault;
  const device::HazardGuard guard{device_.process.responder_accessor(), shm::QueueId::none(),
                                  shm::key_index(part.remote.rkey)};
  device::Buffers buffers;
  if (MaybeFault fault = check_rkey(scope_, part, buffers)) return fault;
  if (MaybeFault fault = device_.memory.redirect(faults::kRemoteAccess, buffers)) return fault;
  const auto size = static_cast<std::uint32_t>(part.length);
  if (MaybeFault fault =
          wire_.pages().check(faults::kRemoteAccess, buffers, {0, size}, use, goes_on, device::PageCheck::For::peer))
    return fault;
  if (size != 0) access(buffers);
  return std::nullopt;
}

MaybeFault ResponderContext::write(const SendRequest& part, wire::Payload bytes) {
  return use_memory(part, device::PageCheck::Use::writing, !packet_.is_last, [&](const device::Buffers& buffers) {
    const std::byte* from = bytes.data();
    for (const device::Buffer& piece : buffers)
      copy_bytes_in_order(piece.data(), std::exchange(from, from + piece.length), piece.length);
  });
}

MaybeFault ResponderContext::respond_with(wire::Packet& packet, const SendRequest& part) {
  address_packet(packet, qp_.record, qp_.record.attr.dest_qp_num);
  MaybeFault fault = use_memory(
      part, device::PageCheck::Use::reading, !packet.is_last,
      [&](const device::Buffers& buffers) { buffers.gather(wire_.tx_path().emit(egress(), packet, part.length)); });
  if (!fault && part.length == 0) wire_.tx_path().emit(egress(), packet, 0);
  return fault;
}

MaybeFault ResponderContext::perform_atomic(const SendRequest& request, std::uint64_t& original) {
  original = request.remote.swap;  // For an atomic write.
  return use_memory(request, device::PageCheck::Use::writing, false, [&](const device::Buffers& word) {
    device::access_of(request).perform(word.begin()->data(), reinterpret_cast<std::byte*>(&original), sizeof original);
  });
}

MaybeFault ResponderContext::find_receive() {
  if (MaybeFault fault = check_xrc_srq()) return fault;
  if (!source_) {
    device::ReceiveSource& source = source_.emplace();
    const Status opened =
        is_xrc() ? source.open_xrc_srq(device_.process.view(), shm::index_of_number(packet_.srq), qp_.number)
                 : source.open_qp(device_.process.view(), qp_.number);
    if (!opened) [[unlikely]] {
      source_.reset();
      return Fault{faults::kOutOfResources, opened.error()};
    }
    if (state_.claim != 0) source.resume(state_.claim - 1);
  }
  receive_ = source_->next(device_.process.id());
  if (receive_ != nullptr) return std::nullopt;
  Fault fault{faults::kReceiverNotReady, "QP {x} has no receive posted", qp_.number};
  fault.rnr_timer = qp_.record.attr.min_rnr_timer;
  return fault;
}

MaybeFault ResponderContext::scatter(std::uint32_t offset, wire::Payload bytes) {
  const auto size = static_cast<std::uint32_t>(bytes.size());
  const device::HazardGuard guard{device_.process.responder_accessor(), shm::QueueId::none(), device::kAnyLkey};
  device::Buffers buffers;
  if (MaybeFault fault = check_scatter_list(source_->scope(), *receive_, offset + size, buffers)) return fault;
  if (MaybeFault fault = device_.memory.redirect(faults::kReceiveProtection, buffers)) return fault;
  if (MaybeFault fault = wire_.pages().check(faults::kReceiveProtection, buffers, {offset, size},
                                             device::PageCheck::Use::writing, !packet_.is_last, qp_.reader)) {
    return fault;
  }
  buffers.scatter(offset, bytes.data(), size);
  return std::nullopt;
}

// Only this QP can use the window, so there is no guard to wait for.
MaybeFault ResponderContext::invalidate(std::uint32_t rkey) {
  const device::HazardGuard guard{device_.process.responder_accessor(), shm::QueueId::none(), shm::key_index(rkey)};
  if (MaybeFault fault = check_invalidation(faults::kRemoteAccess, scope_, rkey)) return fault;
  device_.process.view().keys()[shm::key_index(rkey)].rkey.compare_exchange_strong(rkey, 0);
  return std::nullopt;
}

void ResponderContext::complete_receive(const SendRequest& request) { deliver(request, IBV_WC_SUCCESS, nullptr); }

inline void ResponderContext::deliver(const SendRequest& request, ibv_wc_status status, const Error* reason) {
  device::CompletionQueue& cq = *device_.cqs.find(source_->cq());
  cq.deliver_from_wire({.operation = request.operation,
                        .reason = reason,
                        .status = status,
                        .length = static_cast<std::uint32_t>(request.length),
                        .immediate = request.immediate,
                        .qp_number = qp_.number,
                        .source_qp = qp_.record.attr.dest_qp_num,
                        .srq = source_->srq(),
                        .srq_request = source_->claim(),
                        .solicited = packet_.solicited},
                       qp_.reader);
  source_->consume(/*is_only_sender=*/true);
  if (std::exchange(state_.claim, 0) != 0 && is_xrc()) xrc_claims_.on_completed(qp_.number, state_.epoch);
}

void ResponderContext::explain_drop(const Fault& fault) {
  report_dropped_packet(received_,
                        fault.is(faults::kReceiverNotReady) ? device::explain_no_receive(qp_.number) : fault.why);
}

void ResponderContext::refuse(const SendRequest& request, const Fault& fault) {
  const device::ErrorClass& error_class = fault.error_class;
  const bool completes_receive =
      request.operation->takes_receive() && error_class.receive != IBV_WC_SUCCESS && !find_receive();
  // Fail the QP first, so that whoever polls the error finds it in ERR.
  qp_.home->fail_qp(shm::index_of_number(qp_.number), qp_.status.epoch, completes_receive ? 0 : error_class.notice);
  if (completes_receive) return deliver(request, error_class.receive, &fault.why);
  report("request-refused",
         Error{0, "{} from QP {x} of {} was refused, and QP {x} has failed", request.operation->name,
               qp_.record.attr.dest_qp_num, received_.envelope->source, qp_.number},
         fault.why);
}

}  // namespace verbena::roce
