#include "roce/simulator/script.hpp"

#include <cstring>

namespace verbena::test {

using Kind = device::Operation::Kind;

Script::Script(World& world, const roce::Requester::Attributes& attributes, std::size_t length)
    : world_(world),
      mtu_(128U << attributes.path_mtu),
      is_xrc_(attributes.service == wire::Service::xrc),
      has_long_messages_(world.happens(0.3)) {
  memory = first_memory = noise((has_long_messages_ ? 150 : 8) * mtu_, world.any());
  // Leaving kinds out makes the long runs of one kind that an even mix never has.
  const double share = world.one_of({0.15, 0.5, 1.0});
  while (opcodes_.empty()) {
    for (const ibv_wr_opcode opcode :
         {IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_SEND_WITH_INV, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM,
          IBV_WR_RDMA_READ, IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_WRITE}) {
      if (world.happens(share)) opcodes_.push_back(opcode);
    }
  }
  while (steps.size() < length) {
    Step step{choose_request()};
    step.memory = step.memory_after = noise(step.request.length, world.any());
    fence_if_needed(step.request);
    perform(step);
    step.effects_after = effects.size();
    steps.push_back(std::move(step));
  }
}

std::uint64_t Script::choose_length() {
  if (has_long_messages_ && world_.happens(0.1)) return world_.below(memory.size() + 1);
  const std::uint64_t small = world_.below(64), near_a_boundary = (1 + world_.below(3)) * mtu_ - 1;
  return world_.one_of<std::uint64_t>({0, small, near_a_boundary + world_.below(3), world_.below(5 * mtu_)});
}

device::SendRequest Script::choose_request() {
  const ibv_wr_opcode opcode = opcodes_[world_.below(opcodes_.size())];
  const Kind kind = device::kOperations[opcode].kind;
  const bool is_word = kind == Kind::atomic || kind == Kind::atomic_write;
  const std::uint64_t length = is_word ? 8 : choose_length();
  const std::uint64_t offset = is_word ? 8 * world_.below(4) : world_.below(memory.size() - length + 1);
  device::SendRequest request = request_for(opcode, length, offset);
  if (request.operation->receive_flags != 0) request.immediate = world_.any();
  if (request.operation->takes_receive() && world_.happens(0.5)) request.flags = IBV_SEND_SOLICITED;
  if (is_xrc_) request.srq_number = world_.below(1 << 24);
  request.remote.compare_add = world_.any();
  request.remote.swap = world_.any();
  if (is_word && world_.happens(0.5)) std::memcpy(&request.remote.compare_add, &memory[offset], length);
  return request;
}

// A READ that is asked for again sees what later requests have written, unless a fence holds those back.
void Script::fence_if_needed(device::SendRequest& request) {
  const std::uint64_t begin = request.remote.address, end = begin + request.length;
  const auto overlaps = [&](const auto& read) { return read.first < end && begin < read.second; };
  if (request.operation->kind == Kind::read) {
    read_since_fence_.emplace_back(begin, end);
  } else if (request.operation->kind != Kind::send && std::ranges::any_of(read_since_fence_, overlaps)) {
    request.flags |= IBV_SEND_FENCE;
    read_since_fence_.clear();
  }
}

void Script::perform(Step& step) {
  device::SendRequest request = step.request;
  const device::Operation& operation = *request.operation;
  const std::uint64_t address = request.remote.address, offset = address - Target::kAddress, length = request.length;
  if (operation.returns_data()) step.memory_after = memory.substr(offset, length);
  if (operation.kind == Kind::write) {
    memory.replace(offset, length, step.memory);
    for (std::uint64_t at = 0; at == 0 || at < length; at += mtu_) {
      effects.push_back({&device::kOperations[IBV_WR_RDMA_WRITE], address + at, std::min(mtu_, length - at)});
    }
  } else if (operation.kind == Kind::atomic || operation.kind == Kind::atomic_write) {
    if (operation.kind == Kind::atomic_write) std::memcpy(&request.remote.swap, step.memory.data(), length);
    std::uint64_t word = 0;
    std::memcpy(&word, &memory[offset], length);
    word = result_of(request, word);
    std::memcpy(&memory[offset], &word, length);
    effects.push_back({&operation, address, length});
  }
  if (!operation.takes_receive()) return;
  ++receives;
  if (operation.receive_flags == IBV_WC_WITH_INV) invalidated.push_back(request.immediate);
  effects.push_back({&operation, 0, length, request.immediate, request.srq_number,
                     static_cast<std::uint16_t>(request.flags & IBV_SEND_SOLICITED),
                     operation.kind == Kind::send ? step.memory : ""});
}

}  // namespace verbena::test
