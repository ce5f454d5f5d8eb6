#include "roce/responder.hpp"

#include <cstring>

#include "device/connection_rules.hpp"

namespace verbena::roce {
namespace {

using shm::Counter;
using wire::Function;

bool has_segments(const wire::Packet& packet) {
  return packet.function == Function::send || packet.function == Function::write;
}

std::uint8_t syndrome_of(const Fault& fault) {
  switch (fault.error_class.requester) {
    case IBV_WC_REM_INV_REQ_ERR: return wire::syndrome::kInvalidRequest;
    case IBV_WC_REM_ACCESS_ERR: return wire::syndrome::kRemoteAccessError;
    default: return wire::syndrome::kRemoteOperationalError;
  }
}

}  // namespace

void Responder::on_request(const wire::Packet& packet, wire::Payload payload) {
  packet.service == wire::Service::uc ? on_unreliable(packet, payload) : on_reliable(packet, payload);
}

wire::Packet Responder::response(const wire::Packet& request, Function function, std::uint8_t syndrome) const {
  return {
      .service = request.service, .function = function, .syndrome = syndrome, .msn = state_.msn, .psn = request.psn};
}

void Responder::on_reliable(const wire::Packet& packet, wire::Payload payload) {
  const std::int32_t ahead = psn_distance(state_.expected_psn, packet.psn);
  if (ahead < 0) [[unlikely]]
    return on_duplicate(packet);
  if (ahead > 0) [[unlikely]] {
    counters_.add(Counter::dropped_out_of_sequence);
    if (state_.has_sent_nak) return;
    counters_.add(Counter::sequence_naks_sent);
    return send_nak(packet, wire::syndrome::kSequenceError);
  }
  SendRequest request = request_of(packet);
  const MaybeFault fault = execute(packet, request, payload);
  if (!fault) [[likely]] {
    state_.has_sent_nak = false;
    if (!has_segments(packet)) return;
    state_.acknowledged_psn = packet.psn;
    state_.has_acknowledged = true;
    wire::Packet ack = response(packet, Function::acknowledge, wire::syndrome::kAckWithoutCredits);
    host_.acknowledge(ack, packet.ack_req);
  } else if (fault->is(faults::kReceiverNotReady)) {
    counters_.add(Counter::rnr_naks_sent);
    send_nak(packet, wire::syndrome::kRnrNak | fault->rnr_timer);
  } else {
    counters_.add(Counter::dropped_refused);
    host_.refuse(request, *fault);  // Before the NAK, so that whoever hears of the error finds the QP in ERR.
    send_nak(packet, syndrome_of(*fault));
  }
}

// After a PSN gap, a UC responder drops packets until the start of a message, and resynchronises to its PSN.
void Responder::on_unreliable(const wire::Packet& packet, wire::Payload payload) {
  if (packet.is_first || packet.psn != state_.expected_psn) state_.message.is_open = false;
  if (!packet.is_first && !state_.message.is_open) return counters_.add(Counter::dropped_out_of_sequence);
  state_.expected_psn = packet.psn;
  SendRequest request = request_of(packet);
  if (const MaybeFault fault = execute(packet, request, payload)) [[unlikely]] {
    state_.message.is_open = false;
    counters_.add(fault->is(faults::kReceiverNotReady) ? Counter::dropped_no_receive : Counter::dropped_refused);
    fault->error_class.is_in_receive_request() ? host_.refuse(request, *fault) : host_.explain_drop(*fault);
  }
}

void Responder::send_nak(const wire::Packet& request, std::uint8_t syndrome) {
  wire::Packet nak = response(request, Function::acknowledge, syndrome);
  nak.psn = state_.expected_psn;
  state_.has_sent_nak = true;
  host_.respond(nak);
}

void Responder::on_duplicate(const wire::Packet& packet) {
  counters_.add(Counter::duplicate_requests);
  if (has_segments(packet)) {
    // The ACK never has a READ's PSN: a requester could take that for the READ's completion.
    wire::Packet ack = response(packet, Function::acknowledge, wire::syndrome::kAckWithoutCredits);
    ack.psn = state_.acknowledged_psn;
    if (state_.has_acknowledged) host_.acknowledge(ack, true);
    return;
  }
  const shm::ResponderState::Answered* answered = find_answered(packet);
  if (answered == nullptr) return;
  if (packet.function != Function::read_request) return send_result(packet, answered->original);
  // The requester may have had its data long ago, and the key be gone since, so a refused duplicate gets no NAK.
  const SendRequest request = request_of(packet);
  std::uint32_t sent = 0;
  if (host_.admit(request, true) || send_data(packet, request, sent)) counters_.add(Counter::dropped_refused);
}

const shm::ResponderState::Answered* Responder::find_answered(const wire::Packet& packet) const {
  // Search from the newest, since PSNs wrap around.
  for (std::size_t age = state_.answered.size(); age-- != 0;) {
    const shm::ResponderState::Answered& answered =
        state_.answered[(state_.oldest_answered + age) % state_.answered.size()];
    const std::uint32_t skipped = (packet.psn - answered.psn) & kMask24;
    if (skipped >= answered.packets) continue;
    const std::uint32_t offset = skipped * mtu();
    const bool is_within = packet.function == answered.function && packet.rkey == answered.rkey &&
                           packet.address == answered.address + offset && packet.dma_length <= answered.length - offset;
    return is_within ? &answered : nullptr;
  }
  return nullptr;
}

inline MaybeFault Responder::execute(const wire::Packet& packet, SendRequest& request, wire::Payload payload) {
  if (MaybeFault fault = check_form(packet, payload.size())) return fault;
  return has_segments(packet) ? take_segment(packet, request, payload) : answer(packet, request, payload);
}

inline MaybeFault Responder::check_form(const wire::Packet& packet, std::size_t size) const {
  const shm::ResponderState::Message& message = state_.message;
  if (packet.is_first == message.is_open ||
      (message.is_open && (packet.function != message.function || packet.srq != message.srq))) [[unlikely]] {
    return Fault{faults::kMalformedRequest, "opcode {x} cannot follow the packet before it", opcode_of(packet)};
  }
  const bool fits = packet.function == Function::atomic_write
                        ? size == sizeof(std::uint64_t) && packet.dma_length == size
                    : !has_segments(packet) ? size == 0
                    : packet.is_last        ? size <= mtu() && (size != 0 || packet.is_first)
                                            : size == mtu();
  if (!fits) [[unlikely]] {
    return Fault{faults::kMalformedRequest,
                 "a packet with opcode {x} has {} bytes; this QP's path MTU is {}, and the peer's must be the same",
                 opcode_of(packet), size, mtu()};
  }
  if (std::max<std::uint64_t>(packet.dma_length, message.is_open ? message.offset + size : 0) > device::kMaxMessageSize)
      [[unlikely]] {
    return Fault{faults::kMalformedRequest, "the message is longer than {} bytes", device::kMaxMessageSize};
  }
  return std::nullopt;
}

inline MaybeFault Responder::take_segment(const wire::Packet& packet, SendRequest& request, wire::Payload payload) {
  shm::ResponderState::Message& message = state_.message;
  if (packet.is_first)
    message = {false, packet.function, packet.srq, 0, packet.dma_length, packet.rkey, packet.address};
  if (packet.function == Function::write) {
    if (MaybeFault fault = write_segment(packet, request, payload)) return fault;
  } else {
    if (MaybeFault fault = host_.find_receive()) return fault;
    if (MaybeFault fault = host_.scatter(message.offset, payload)) return fault;
    if (packet.extra == wire::Extra::invalidate) {
      if (MaybeFault fault = host_.invalidate(packet.immediate)) return fault;
    }
  }
  message.offset += payload.size();
  message.is_open = !packet.is_last;
  state_.expected_psn = (packet.psn + 1) & kMask24;
  if (!packet.is_last) return std::nullopt;
  state_.msn = (state_.msn + 1) & kMask24;
  request.length = message.offset;
  if (request.operation->takes_receive()) host_.complete_receive(request);
  return std::nullopt;
}

inline MaybeFault Responder::write_segment(const wire::Packet& packet, const SendRequest& request,
                                           wire::Payload payload) {
  const shm::ResponderState::Message& message = state_.message;
  if (packet.is_first) {
    if (MaybeFault fault = host_.admit(request, false)) return fault;
  }
  const std::uint64_t end = message.offset + payload.size();
  if (packet.is_last ? end != message.length : end >= message.length) [[unlikely]] {
    return Fault{faults::kForbiddenRequest, "an RDMA WRITE of {} bytes has a {} packet that ends at byte {}",
                 message.length, packet.is_last ? "last" : "further", end};
  }
  if (request.operation->takes_receive()) {
    if (MaybeFault fault = host_.find_receive()) return fault;
  }
  SendRequest part = request;
  part.length = payload.size();
  part.remote = {.address = message.address + message.offset, .rkey = message.rkey};
  return host_.write(part, payload);
}

// A READ, an atomic or an atomic write.
MaybeFault Responder::answer(const wire::Packet& packet, SendRequest& request, wire::Payload payload) {
  if (MaybeFault fault = host_.admit(request, false)) return fault;
  shm::ResponderState::Answered answered{packet.psn,     1, packet.rkey,    packet.dma_length,
                                         packet.address, 0, packet.function};
  state_.msn = (state_.msn + 1) & kMask24;
  if (packet.function == Function::read_request) {
    const MaybeFault fault = send_data(packet, request, answered.packets);
    state_.expected_psn = (packet.psn + answered.packets) & kMask24;  // A NAK takes the place of the next response.
    if (fault) return fault;
  } else {
    if (packet.function == Function::atomic_write) std::memcpy(&request.remote.swap, payload.data(), payload.size());
    if (MaybeFault fault = host_.perform_atomic(request, answered.original)) return fault;
    state_.expected_psn = (packet.psn + 1) & kMask24;
    send_result(packet, answered.original);
  }
  state_.answered[state_.oldest_answered] = answered;
  state_.oldest_answered = (state_.oldest_answered + 1) % state_.answered.size();
  return std::nullopt;
}

MaybeFault Responder::send_data(const wire::Packet& packet, const SendRequest& request, std::uint32_t& sent) {
  const std::uint32_t packets = device::packet_count(request.length, path_mtu_);
  SendRequest part = request;
  for (sent = 0; sent < packets; ++sent) {
    wire::Packet data = response(packet, Function::read_response, wire::syndrome::kAckWithoutCredits);
    data.psn = (packet.psn + sent) & kMask24;
    data.is_first = sent == 0;
    data.is_last = sent + 1 == packets;
    const Segment segment = Segment::of(request.length, sent, mtu());
    part.remote.address = request.remote.address + segment.offset;
    part.length = segment.size;
    if (MaybeFault fault = host_.respond_with(data, part)) return fault;
  }
  return std::nullopt;
}

void Responder::send_result(const wire::Packet& packet, std::uint64_t original) {
  const bool has_value = packet.function != Function::atomic_write;
  wire::Packet result = response(packet, has_value ? Function::atomic_acknowledge : Function::read_response,
                                 wire::syndrome::kAckWithoutCredits);
  if (has_value) result.original = original;
  host_.respond(result);
}

}  // namespace verbena::roce
