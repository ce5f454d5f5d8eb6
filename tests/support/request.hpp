#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <span>

// Work requests as plain values, so that a test can spoil one field and post the rest in any process.
namespace verbena::test {

struct Sges {
  std::array<ibv_sge, 8> list{};
  int count = 0;

  Sges() = default;
  Sges(std::initializer_list<ibv_sge> sges) {
    for (const ibv_sge& sge : sges) list.at(count++) = sge;
  }
  ibv_sge& operator[](std::size_t index) { return list.at(index); }
};

struct Receive {
  std::uint64_t id = 0;
  Sges sges;
};

struct Request {
  std::uint64_t id = 0;
  ibv_wr_opcode opcode = IBV_WR_SEND;
  unsigned flags = IBV_SEND_SIGNALED;
  Sges sges;
  std::uint64_t remote_address = 0;
  std::uint32_t rkey = 0;  // Also the key to invalidate, and a window's new key.
  std::uint32_t immediate = 0;
  std::uint64_t compare_add = 0;
  std::uint64_t swap = 0;
  ibv_ah* ah = nullptr;
  std::uint32_t remote_qpn = 0;
  std::uint32_t remote_qkey = 0;
  std::uint32_t remote_srqn = 0;
  ibv_mw* window = nullptr;
  ibv_mw_bind_info bind{};
};

struct Posted {
  int error = 0;
  std::size_t accepted = 0;  // How many came before bad_wr.
};

// As one chain through ibv_post_send.
Posted post_chain(ibv_qp* qp, std::span<const Request> requests);
// As one batch through the ibv_wr_* calls.
int post_batch(ibv_qp* qp, std::span<const Request> requests);
// As one chain, to the QP's SRQ if `srq` is not null.
Posted post_receives(ibv_qp* qp, ibv_srq* srq, std::span<const Receive> receives);

constexpr bool is_atomic(ibv_wr_opcode opcode) {
  return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}
constexpr bool is_send(ibv_wr_opcode opcode) {
  return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_SEND_WITH_INV;
}
constexpr bool has_immediate(ibv_wr_opcode opcode) {
  return opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}
constexpr bool takes_receive(ibv_wr_opcode opcode) { return is_send(opcode) || has_immediate(opcode); }

}  // namespace verbena::test
