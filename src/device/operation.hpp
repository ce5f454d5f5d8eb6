// The table of send opcodes, with what the rules need to know of each.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>

#include "device/atomic_write.hpp"

namespace verbena::device {

struct Operation {
  enum class Kind : std::uint8_t { unsupported, send, write, read, atomic, atomic_write, bind, invalidate };

  static constexpr std::uint32_t type_bit(ibv_qp_type type) { return 1U << type; }
  static constexpr std::uint32_t kReliable = 1U << IBV_QPT_RC | 1U << IBV_QPT_XRC_SEND;
  static constexpr std::uint32_t kConnected = kReliable | 1U << IBV_QPT_UC;
  static constexpr std::uint32_t kAll = kConnected | 1U << IBV_QPT_UD;

  const char* name = "an unsupported opcode";
  Kind kind = Kind::unsupported;
  std::uint32_t qp_types = 0;
  ibv_wc_opcode completion = IBV_WC_SEND;
  std::uint32_t remote_right = 0;   // The access right that it needs of its rkey and of the responder's QP.
  std::uint32_t receive_flags = 0;  // The wc_flags of its receive completion.

  constexpr bool takes_receive() const { return kind == Kind::send || receive_flags != 0; }
  // Such a request has a response, and counts against max_rd_atomic.
  constexpr bool returns_data() const { return kind == Kind::read || kind == Kind::atomic; }
  constexpr bool is_local() const { return kind == Kind::bind || kind == Kind::invalidate; }
};

inline constexpr auto kOperations = [] {
  using enum Operation::Kind;
  constexpr auto kAll = Operation::kAll, kConnected = Operation::kConnected, kReliable = Operation::kReliable;
  std::array<Operation, IBV_WR_ATOMIC_WRITE + 1> table{};
  for (Operation& operation : table) operation = Operation{};
  table[IBV_WR_SEND] = {"SEND", send, kAll, IBV_WC_SEND};
  table[IBV_WR_SEND_WITH_IMM] = {"SEND with immediate", send, kAll, IBV_WC_SEND, 0, IBV_WC_WITH_IMM};
  table[IBV_WR_SEND_WITH_INV] = {"SEND with invalidate", send, kReliable, IBV_WC_SEND, 0, IBV_WC_WITH_INV};
  table[IBV_WR_RDMA_WRITE] = {"RDMA WRITE", write, kConnected, IBV_WC_RDMA_WRITE, IBV_ACCESS_REMOTE_WRITE};
  table[IBV_WR_RDMA_WRITE_WITH_IMM] = {"RDMA WRITE with immediate", write,          kConnected, IBV_WC_RDMA_WRITE,
                                       IBV_ACCESS_REMOTE_WRITE,     IBV_WC_WITH_IMM};
  table[IBV_WR_RDMA_READ] = {"RDMA READ", read, kReliable, IBV_WC_RDMA_READ, IBV_ACCESS_REMOTE_READ};
  table[IBV_WR_ATOMIC_CMP_AND_SWP] = {"compare and swap", atomic, kReliable, IBV_WC_COMP_SWAP,
                                      IBV_ACCESS_REMOTE_ATOMIC};
  table[IBV_WR_ATOMIC_FETCH_AND_ADD] = {"fetch and add", atomic, kReliable, IBV_WC_FETCH_ADD, IBV_ACCESS_REMOTE_ATOMIC};
  table[IBV_WR_ATOMIC_WRITE] = {"atomic write", atomic_write, kReliable, IBV_WC_ATOMIC_WRITE, IBV_ACCESS_REMOTE_WRITE};
  table[IBV_WR_BIND_MW] = {"window bind", bind, kConnected, IBV_WC_BIND_MW};
  table[IBV_WR_LOCAL_INV] = {"local invalidate", invalidate, kConnected, IBV_WC_LOCAL_INV};
  return table;
}();

}  // namespace verbena::device
