#include "roce/protocol.hpp"

namespace verbena::roce {
namespace {

using wire::Extra;
using wire::Function;

Function function_of(const Operation& operation) {
  switch (operation.kind) {
    case Operation::Kind::write: return Function::write;
    case Operation::Kind::read: return Function::read_request;
    case Operation::Kind::atomic_write: return Function::atomic_write;
    case Operation::Kind::atomic:
      return operation.completion == IBV_WC_COMP_SWAP ? Function::compare_swap : Function::fetch_add;
    default: return Function::send;
  }
}

ibv_wr_opcode work_opcode_of(const wire::Packet& packet) {
  switch (packet.function) {
    case Function::write: return packet.extra == Extra::none ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_WRITE_WITH_IMM;
    case Function::read_request: return IBV_WR_RDMA_READ;
    case Function::compare_swap: return IBV_WR_ATOMIC_CMP_AND_SWP;
    case Function::fetch_add: return IBV_WR_ATOMIC_FETCH_AND_ADD;
    case Function::atomic_write: return IBV_WR_ATOMIC_WRITE;
    default:
      if (packet.extra == Extra::invalidate) return IBV_WR_SEND_WITH_INV;
      return packet.extra == Extra::immediate ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND;
  }
}

}  // namespace

wire::Packet packet_of(const SendRequest& request, wire::Service service, Segment segment) {
  const Operation& operation = *request.operation;
  wire::Packet packet{.service = service, .function = function_of(operation)};
  if (service == wire::Service::xrc) packet.srq = request.srq_number & kMask24;
  if (packet.function == Function::send || packet.function == Function::write) {
    packet.is_first = segment.offset == 0;
    packet.is_last = segment.offset + segment.size == request.length;
  }
  if (packet.is_last && operation.takes_receive()) {
    packet.solicited = (request.flags & IBV_SEND_SOLICITED) != 0;
    if (operation.receive_flags != 0) {
      packet.extra = operation.receive_flags == IBV_WC_WITH_INV ? Extra::invalidate : Extra::immediate;
      packet.immediate = request.immediate;
    }
  }
  if (packet.function == Function::send || !packet.is_first) return packet;
  packet.address = request.remote.address + segment.offset;
  packet.rkey = request.remote.rkey;
  if (packet.function == Function::compare_swap) {
    packet.compare = request.remote.compare_add;
    packet.swap_add = request.remote.swap;
  } else if (packet.function == Function::fetch_add) {
    packet.swap_add = request.remote.compare_add;
  } else {
    packet.dma_length = packet.function == Function::read_request ? segment.size : request.length;
  }
  return packet;
}

SendRequest request_of(const wire::Packet& packet) {
  const Operation& operation = device::kOperations[work_opcode_of(packet)];
  const bool swaps = packet.function == Function::compare_swap;
  return {.length = operation.kind == Operation::Kind::atomic ? sizeof packet.swap_add : packet.dma_length,
          .operation = &operation,
          .immediate = packet.immediate,
          .srq_number = packet.srq,
          .flags = static_cast<std::uint16_t>(packet.solicited ? IBV_SEND_SOLICITED : 0),
          .remote = {packet.address, swaps ? packet.compare : packet.swap_add, packet.swap_add, packet.rkey}};
}

wire::Service service_of(ibv_qp_type type) {
  switch (type) {
    case IBV_QPT_RC: return wire::Service::rc;
    case IBV_QPT_UC: return wire::Service::uc;
    case IBV_QPT_UD: return wire::Service::ud;
    default: return wire::Service::xrc;
  }
}

}  // namespace verbena::roce
