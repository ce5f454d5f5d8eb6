// Mistakes that a call refuses.
#include <sys/mman.h>

#include <cerrno>
#include <cstring>

#include "diagnostics/endpoint.hpp"
#include "diagnostics/probing_library.hpp"

namespace verbena::mistakes {

PROGRAM(lid_without_grh) {
  const Endpoint end;
  ibv_qp_attr attr = end.attributes_for_rtr(end.qp->qp_num);
  attr.ah_attr = {.dlid = 1, .port_num = 1};
  EXPECT(ibv_modify_qp(end.qp, &attr, kToRtr) == EINVAL);
}

PROGRAM(wrong_source_gid) {
  const Endpoint end;
  ibv_port_attr port{};
  EXPECT(ibv_query_port(end.context, 1, &port) == 0);
  ibv_qp_attr empty = end.attributes_for_rtr(end.qp->qp_num), of_other_version = empty;
  empty.ah_attr.grh.sgid_index = port.gid_tbl_len - 1;
  EXPECT(ibv_modify_qp(end.qp, &empty, kToRtr) != 0);
  of_other_version.ah_attr.grh.dgid = {.raw = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};
  EXPECT(ibv_modify_qp(end.qp, &of_other_version, kToRtr) != 0);
}

PROGRAM(wrong_attribute_mask) {
  const Endpoint end;
  ibv_qp_attr attr = end.attributes_for_rtr(end.qp->qp_num);
  EXPECT(ibv_modify_qp(end.qp, &attr, kToRtr & ~IBV_QP_MIN_RNR_TIMER) == EINVAL);
  EXPECT(ibv_modify_qp(end.qp, &attr, kToRtr | IBV_QP_QKEY) == EINVAL);
}

PROGRAM(garbage_in_address) {
  const Endpoint end;
  ibv_ah_attr attr;
  std::memset(&attr, 0xcc, sizeof attr);
  attr.grh = end.attributes_for_rtr(0).ah_attr.grh;
  attr.is_global = attr.port_num = 1;
  attr.sl = 0;
  EXPECT(ibv_create_ah(end.pd, &attr) == nullptr && errno == EINVAL);
}

PROGRAM(too_much_inline_asked) {
  const Endpoint end;
  ibv_qp_init_attr attr{.send_cq = end.cq, .recv_cq = end.cq, .cap = {1, 1, 1, 1, 4096}, .qp_type = IBV_QPT_RC};
  EXPECT(ibv_create_qp(end.pd, &attr) == nullptr && errno == EINVAL);
}

PROGRAM(too_much_inline_posted) {
  Pair pair;
  ibv_send_wr write = pair.a.request(IBV_WR_RDMA_WRITE, 65);
  write.send_flags |= IBV_SEND_INLINE;
  EXPECT(pair.a.post(write) != 0);
}

PROGRAM(never_signals) {
  Pair pair;
  ibv_send_wr write = pair.a.request(IBV_WR_RDMA_WRITE, 8);
  write.send_flags = 0;
  for (std::uint32_t i = 0; i < pair.a.options.depth; ++i) EXPECT(pair.a.post(write) == 0);
  for (int i = 0; i < 25; ++i) EXPECT(pair.a.post(write) == ENOMEM);
}

PROGRAM(beyond_locked_memory) {
  const Endpoint end;
  void* memory = mmap(nullptr, 128 << 10, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  EXPECT(ibv_reg_mr(end.pd, memory, 128 << 10, kAllAccess) == nullptr && errno == ENOMEM);
}

PROGRAM(library_probes) {
  const Endpoint end;
  EXPECT(probe_device(end.pd, end.cq) == 3);
}

PROGRAM(asks_for_device_memory) {
  const Endpoint end;
  ibv_alloc_dm_attr attr{.length = 64};
  EXPECT(ibv_alloc_dm(end.context, &attr) == nullptr && errno == EOPNOTSUPP);
}

}  // namespace verbena::mistakes
