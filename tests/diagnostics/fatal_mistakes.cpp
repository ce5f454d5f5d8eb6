// Mistakes that crash, hang or corrupt memory with an adapter. Here the program is told, and goes on.
#include <cerrno>

#include "diagnostics/endpoint.hpp"

namespace verbena::mistakes {

PROGRAM(destroys_twice) {
  const Endpoint end;
  ibv_mr* mr = ibv_reg_mr(end.pd, end.memory, 8, 0);
  ibv_cq* cq = ibv_create_cq(end.context, 1, nullptr, nullptr, 0);
  EXPECT(ibv_dereg_mr(mr) == 0 && ibv_destroy_cq(cq) == 0);
  EXPECT(ibv_dereg_mr(mr) == EINVAL && ibv_resize_cq(cq, 2) == EINVAL);
  ibv_qp_init_attr attr{.send_cq = cq, .recv_cq = end.cq, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
  EXPECT(ibv_create_qp(end.pd, &attr) == nullptr && errno == EINVAL);
}

PROGRAM(uses_closed_context) {
  ibv_context* context = open_device();
  ibv_pd* pd = ibv_alloc_pd(context);
  EXPECT(ibv_close_device(context) == 0);
  EXPECT(ibv_dealloc_pd(pd) == EINVAL);
  EXPECT(ibv_alloc_pd(context) == nullptr && ibv_close_device(context) == -1);
}

PROGRAM(passes_nulls) {
  Endpoint end;
  ibv_free_device_list(nullptr);
  EXPECT(ibv_get_device_name(nullptr) == nullptr);
  ibv_send_wr send = end.request(IBV_WR_SEND, 8);
  EXPECT(ibv_post_send(end.qp, &send, nullptr) == EINVAL);
  ibv_wc wc{};
  ibv_ah_attr attr{};
  EXPECT(ibv_init_ah_from_wc(end.context, 1, &wc, nullptr, &attr) == 0);
  ibv_ack_cq_events(nullptr, 1);
}

PROGRAM(acknowledges_too_much) {
  const Endpoint end;
  ibv_ack_cq_events(end.cq, 2);
}

PROGRAM(polls_out_of_turn) {
  const Endpoint end;
  ibv_cq_init_attr_ex attr{.cqe = 1};
  ibv_cq_ex* cq = ibv_create_cq_ex(end.context, &attr);
  ibv_poll_cq_attr none{};
  EXPECT(ibv_start_poll(cq, &none) == ENOENT);
  ibv_end_poll(cq);
  EXPECT(ibv_next_poll(cq) == EINVAL && ibv_wc_read_byte_len(cq) == 0);
  EXPECT(ibv_start_poll(cq, &none) == ENOENT);
}

PROGRAM(builds_out_of_turn) {
  const Endpoint end;
  ibv_qp_init_attr_ex attr{.send_cq = end.cq,
                           .recv_cq = end.cq,
                           .cap = {1, 1, 1, 1},
                           .qp_type = IBV_QPT_RC,
                           .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                           .pd = end.pd,
                           .send_ops_flags = IBV_QP_EX_WITH_SEND};
  ibv_qp_ex* qp = ibv_qp_to_qp_ex(ibv_create_qp_ex(end.context, &attr));
  EXPECT(ibv_wr_complete(qp) == EINVAL);
  ibv_wr_start(qp);
  ibv_wr_start(qp);
  ibv_wr_send(qp);
  EXPECT(ibv_wr_complete(qp) == EINVAL);  // The QP is in RESET.
  ibv_wr_start(qp);
  EXPECT(ibv_wr_complete(qp) == 0 && ibv_destroy_qp(&qp->qp_base) == 0);
}

}  // namespace verbena::mistakes
