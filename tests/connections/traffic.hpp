// Data for tests to send over a connection.
#pragma once

#include <array>

#include "support/owned.hpp"

namespace verbena::test {

// Sends and receives numbers on a QP whose two queues share one CQ or have one each.
class Traffic {
 public:
  static constexpr std::uint32_t kDepth = 64;
  static constexpr ibv_qp_cap kCapacity{kDepth, kDepth, 1, 1, sizeof(std::uint64_t)};

  explicit Traffic(ibv_pd* pd) : region_(own(ibv_reg_mr(pd, slots_.data(), sizeof slots_, IBV_ACCESS_LOCAL_WRITE))) {}

  void post_receives(ibv_qp* qp, std::uint32_t count) {
    for (; count > 0; --count) {
      const std::uint64_t index = posted_++ % kDepth;
      ibv_sge room{reinterpret_cast<std::uintptr_t>(&slots_.at(index)), sizeof(Slot), region_->lkey};
      ibv_recv_wr request{.wr_id = index, .sg_list = &room, .num_sge = 1};
      ibv_recv_wr* refused = nullptr;
      must(qp->srq != nullptr ? ibv_post_srq_recv(qp->srq, &request, &refused) : ibv_post_recv(qp, &request, &refused));
    }
  }

  struct Destination {  // For UD.
    ibv_ah* ah;
    std::uint32_t qp_number;
    std::uint32_t qkey;
  };

  static void post_send(ibv_qp* qp, std::uint64_t number, const Destination& to = {}) {
    ibv_sge bytes{reinterpret_cast<std::uintptr_t>(&number), sizeof number, 0};
    ibv_send_wr request{.sg_list = &bytes,
                        .num_sge = 1,
                        .opcode = IBV_WR_SEND,
                        .send_flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED,
                        .wr = {.ud = {to.ah, to.qp_number, to.qkey}}};
    ibv_send_wr* refused = nullptr;
    must(ibv_post_send(qp, &request, &refused));
  }

  static ibv_wc completion(ibv_cq* cq) {
    ibv_wc completion{};
    if (!eventually([&] { return ibv_poll_cq(cq, 1, &completion) == 1; })) give_up("no completion came");
    return completion;
  }

  static ibv_wc_status send(ibv_qp* qp, std::uint64_t number, const Destination& to = {}) {
    post_send(qp, number, to);
    return completion(qp->send_cq).status;
  }

  std::uint64_t receive(ibv_qp* qp) {
    const ibv_wc received = completion(qp->recv_cq);
    if (received.status != IBV_WC_SUCCESS) give_up(ibv_wc_status_str(received.status));
    return slots_.at(received.wr_id).at(received.byte_len / sizeof(std::uint64_t) - 1);
  }

 private:
  using Slot = std::array<std::uint64_t, 6>;  // With room for a GRH.

  std::array<Slot, kDepth> slots_{};
  Owned<ibv_mr> region_;
  std::uint64_t posted_ = 0;
};

inline ibv_qp_attr query(ibv_qp* qp) {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr initial{};
  must(ibv_query_qp(qp, &attributes, IBV_QP_STATE, &initial));
  return attributes;
}

// `size` bytes that are none of them zero.
inline std::vector<std::uint8_t> pattern(std::size_t size) {
  std::vector<std::uint8_t> bytes(size);
  for (std::size_t i = 0; i < size; ++i) bytes[i] = static_cast<std::uint8_t>(i % 255 + 1);
  return bytes;
}

}  // namespace verbena::test
