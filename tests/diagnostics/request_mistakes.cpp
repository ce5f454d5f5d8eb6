// Mistakes that end in an error completion or an event.
#include "diagnostics/endpoint.hpp"

namespace verbena::mistakes {
namespace {

void expect_access_error(Pair& pair, const ibv_send_wr& write) {
  pair.a.memory[0] = 'x';
  EXPECT(pair.a.perform(write) == IBV_WC_REM_ACCESS_ERR);
  EXPECT(next_event(pair.b.context) == IBV_EVENT_QP_ACCESS_ERR && pair.b.memory[0] == 0);
}

}  // namespace

PROGRAM(nobody_answers) {
  Endpoint end{{.timeout = 8}};
  end.connect({.qp_number = end.qp->qp_num ^ 1});
  EXPECT(end.perform(end.request(IBV_WR_SEND, 8)) == IBV_WC_RETRY_EXC_ERR);
}

PROGRAM(different_mtus) {
  Pair pair{{.mtu = IBV_MTU_4096}, {.mtu = IBV_MTU_1024}};
  EXPECT(pair.a.perform(pair.a.request(IBV_WR_RDMA_WRITE, 4096)) == IBV_WC_REM_INV_REQ_ERR);
  EXPECT(next_event(pair.b.context) == IBV_EVENT_QP_REQ_ERR);
}

PROGRAM(rkey_in_sge) {
  Pair pair;
  const ibv_send_wr write = pair.a.request(IBV_WR_RDMA_WRITE, 8);
  pair.a.sge.lkey = pair.a.mr->rkey;
  EXPECT(pair.a.perform(write) == IBV_WC_LOC_PROT_ERR);
}

PROGRAM(swapped_rkey) {
  Pair pair;
  // One key in some thousands reads the same both ways.
  while (pair.b.mr->rkey == __builtin_bswap32(pair.b.mr->rkey)) {
    pair.b.deregister();
    pair.b.mr = ibv_reg_mr(pair.b.pd, pair.b.memory, kSize, kAllAccess);
  }
  pair.a.peer.rkey = __builtin_bswap32(pair.b.mr->rkey);
  expect_access_error(pair, pair.a.request(IBV_WR_RDMA_WRITE, 8));
}

PROGRAM(address_cut_to_32_bits) {
  Pair pair;
  pair.a.peer.memory &= 0xffff'ffff;
  expect_access_error(pair, pair.a.request(IBV_WR_RDMA_WRITE, 8));
}

PROGRAM(no_receive_and_no_retry) {
  Pair pair{{.rnr_retry = 0}};
  EXPECT(pair.a.perform(pair.a.request(IBV_WR_SEND, 8)) == IBV_WC_RNR_RETRY_EXC_ERR);
}

PROGRAM(no_room_for_grh) {
  Pair pair{{.type = IBV_QPT_UD}};
  pair.b.post_receive(100);
  EXPECT(pair.a.perform(pair.a.request(IBV_WR_SEND, 100)) == IBV_WC_SUCCESS);
  EXPECT(next_completion(pair.b.cq).status == IBV_WC_LOC_LEN_ERR);
}

PROGRAM(cq_overruns) {
  Pair pair{{.cqe = 32}, {}};
  for (int i = 0; i < 96; ++i) EXPECT(pair.a.post(pair.a.request(IBV_WR_RDMA_WRITE, 8)) == 0);
  EXPECT(next_event(pair.a.context) == IBV_EVENT_CQ_ERR);
}

PROGRAM(opcode_of_failed_completion) {
  Pair pair;
  pair.a.peer.rkey = 0;
  EXPECT(pair.a.post(pair.a.request(IBV_WR_RDMA_WRITE, 8)) == 0);
  const ibv_wc wc = next_completion(pair.a.cq);
  EXPECT(wc.status == IBV_WC_REM_ACCESS_ERR && wc.wr_id == 7 && wc.qp_num == pair.a.qp->qp_num);
  EXPECT(wc.opcode != IBV_WC_RDMA_WRITE && wc.byte_len != 8);
  std::printf("opcode %d, byte_len %u\n", wc.opcode, wc.byte_len);
}

PROGRAM(receive_without_local_write) {
  Pair pair{{}, {.access = 0}};
  pair.b.post_receive(8);
  EXPECT(pair.a.perform(pair.a.request(IBV_WR_SEND, 8)) == IBV_WC_REM_OP_ERR);
  EXPECT(next_completion(pair.b.cq).status == IBV_WC_LOC_PROT_ERR);
}

PROGRAM(write_without_remote_write) {
  Pair pair{{}, {.access = IBV_ACCESS_LOCAL_WRITE}};
  expect_access_error(pair, pair.a.request(IBV_WR_RDMA_WRITE, 8));
}

PROGRAM(too_many_reads) {
  Pair pair{{}, {.max_dest_rd_atomic = 0}};
  EXPECT(pair.a.perform(pair.a.request(IBV_WR_RDMA_READ, 8)) == IBV_WC_REM_INV_REQ_ERR);
  next_event(pair.b.context);
}

PROGRAM(write_past_the_end) {
  const auto write = [](Endpoint& end) {
    for (int i = 0; i < 5; ++i) end.post_receive(8);
    end.peer.memory += kSize - 4000;
    EXPECT(end.perform(end.request(IBV_WR_RDMA_WRITE, 4096)) == IBV_WC_REM_ACCESS_ERR);
    for (int i = 0; i < 5; ++i) EXPECT(next_completion(end.cq).status == IBV_WC_WR_FLUSH_ERR);
  };
  EXPECT(between_processes([](Endpoint&) {}, write) == 0);
}

}  // namespace verbena::mistakes
