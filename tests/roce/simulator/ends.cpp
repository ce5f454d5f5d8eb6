#include "roce/simulator/ends.hpp"

#include <cstring>

namespace verbena::test {

using device::Fault;
using device::MaybeFault;
using device::SendRequest;

SendRequest request_for(ibv_wr_opcode opcode, std::uint64_t length, std::uint64_t offset) {
  return {.length = length,
          .operation = &device::kOperations[opcode],
          .remote = {.address = Target::kAddress + offset, .rkey = Target::kRkey}};
}

std::uint64_t result_of(const SendRequest& request, std::uint64_t word) {
  if (request.operation->completion == IBV_WC_FETCH_ADD) return word + request.remote.compare_add;
  const bool swaps = request.operation->completion == IBV_WC_ATOMIC_WRITE || word == request.remote.compare_add;
  return swaps ? request.remote.swap : word;
}

Target::Target(std::string_view contents, ibv_mtu path_mtu, std::uint32_t first_psn, shm::Counters& counters,
               SendPacket send)
    : memory(contents),
      send_(std::move(send)),
      state_{.expected_psn = first_psn},
      responder_(*this, state_, counters, path_mtu) {}

void Target::on_request(const wire::Packet& packet, wire::Payload payload) {
  if (!refusal) responder_.on_request(packet, payload);
}

void Target::acknowledge(wire::Packet& packet, bool is_due) {
  acknowledgement_ = packet;
  is_acknowledgement_due_ |= is_due;
}

void Target::end_batch() {
  if (std::exchange(is_acknowledgement_due_, false)) send_(acknowledgement_, {});
}

bool Target::covers(const SendRequest& request) const {
  const std::uint64_t offset = request.remote.address - kAddress;
  return request.length == 0 ||
         (request.remote.rkey == kRkey && offset <= memory.size() && request.length <= memory.size() - offset);
}

MaybeFault Target::admit(const SendRequest& request, bool) {
  if (covers(request)) return std::nullopt;
  return Fault{device::faults::kRemoteAccess, "the key or the range is wrong"};
}

char* Target::admitted(const SendRequest& part) {
  require(covers(part), "the responder touches memory that it was not admitted to");
  return part.length == 0 ? memory.data() : &memory[part.remote.address - kAddress];
}

MaybeFault Target::write(const SendRequest& part, wire::Payload bytes) {
  require(part.length == bytes.size(), "the responder writes another length than it names");
  as_text(bytes).copy(admitted(part), bytes.size());
  effects.push_back({&device::kOperations[IBV_WR_RDMA_WRITE], part.remote.address, part.length});
  return std::nullopt;
}

MaybeFault Target::respond_with(wire::Packet& packet, const SendRequest& part) {
  send_(packet, as_payload({admitted(part), part.length}));
  return std::nullopt;
}

MaybeFault Target::perform_atomic(const SendRequest& request, std::uint64_t& original) {
  require(request.length == sizeof original, "an atomic is not of one word");
  std::memcpy(&original, admitted(request), sizeof original);
  const std::uint64_t result = result_of(request, original);
  std::memcpy(admitted(request), &result, sizeof result);
  effects.push_back({request.operation, request.remote.address, request.length});
  return std::nullopt;
}

MaybeFault Target::find_receive() {
  if (receives != 0) return std::nullopt;
  Fault fault{device::faults::kReceiverNotReady, "no receive is posted"};
  fault.rnr_timer = rnr_timer;
  return fault;
}

MaybeFault Target::scatter(std::uint32_t offset, wire::Payload bytes) {
  require(receives != 0 && (offset == 0 || offset == message_.size()), "a SEND's bytes come out of order");
  if (offset + bytes.size() > receive_size) return Fault{device::faults::kReceiveLength, "the receive is too short"};
  message_.resize(offset);
  message_ += as_text(bytes);
  return std::nullopt;
}

MaybeFault Target::invalidate(std::uint32_t rkey) {
  invalidated.push_back(rkey);
  return std::nullopt;
}

void Target::complete_receive(const SendRequest& request) {
  require(receives-- != 0, "the responder completes a receive that was never posted");
  if (request.operation->kind != device::Operation::Kind::send) message_.clear();
  effects.push_back({request.operation, 0, request.length, request.immediate, request.srq_number, request.flags,
                     std::exchange(message_, {})});
}

Initiator::Initiator(const roce::Requester::Attributes& attributes, std::uint32_t first_psn,
                     roce::CongestionWindow& congestion, shm::Counters& counters, SendPacket send)
    : requester(*this, congestion, counters, kDepth), send_(std::move(send)) {
  requester.attributes = attributes;
  requester.start_at(first_psn);
}

void Initiator::submit(const SendRequest& request, std::string_view memory) {
  require(outstanding_.size() < kDepth, "the test overfills the send queue");
  outstanding_.push_back({request, std::string{memory}});
  outstanding_.back().request.wr_id = succeeded_ + outstanding_.size() - 1;
  requester.submit(outstanding_.back().request);
}

std::span<char> Initiator::memory_of(const SendRequest& request, roce::Segment segment) {
  std::string& memory = outstanding_.at(request.wr_id - succeeded_).memory;
  require(std::uint64_t{segment.offset} + segment.size <= memory.size(), "the requester overruns a request's memory");
  return {&memory[segment.offset], segment.size};
}

MaybeFault Initiator::transmit(wire::Packet& packet, const SendRequest& request, roce::Segment payload) {
  if (request.wr_id == unreadable) return Fault{device::faults::kLocalProtection, "the lkey is wrong"};
  send_(packet, std::as_bytes(memory_of(request, payload)));
  return std::nullopt;
}

MaybeFault Initiator::scatter(const SendRequest& request, std::uint32_t offset, wire::Payload bytes) {
  require(request.operation->returns_data(), "the requester overwrites memory that was only to be sent");
  as_text(bytes).copy(memory_of(request, {offset, static_cast<std::uint32_t>(bytes.size())}).data(), bytes.size());
  return std::nullopt;
}

void Initiator::on_outcome() {
  for (; succeeded_ != requester.finished(); ++succeeded_) {
    require(!outstanding_.empty(), "more requests have finished than were submitted");
    const std::string memory = std::move(outstanding_.front().memory);
    outstanding_.pop_front();
    on_success(memory);
  }
}

}  // namespace verbena::test
