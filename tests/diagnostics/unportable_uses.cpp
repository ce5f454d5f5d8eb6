// What works here, but not with a ConnectX, or not without privileges.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <string>

#include "device/atomic_write.hpp"
#include "diagnostics/endpoint.hpp"

namespace verbena::mistakes {
namespace {

// Binds a type 2 window and frees it. Returns whether the window's handle showed the new key.
bool bind_window(Endpoint& end, ibv_mr* mr) {
  ibv_mw* mw = ibv_alloc_mw(end.pd, IBV_MW_TYPE_2);
  const std::uint32_t key = ibv_inc_rkey(mw->rkey);
  ibv_send_wr bind{.opcode = IBV_WR_BIND_MW, .send_flags = IBV_SEND_SIGNALED};
  bind.bind_mw = {mw, key, {mr, reinterpret_cast<std::uint64_t>(mr->addr), mr->length, IBV_ACCESS_REMOTE_READ}};
  EXPECT(end.perform(bind) == IBV_WC_SUCCESS);
  const bool is_shown = mw->rkey == key;
  EXPECT(ibv_dealloc_mw(mw) == 0 && ibv_dereg_mr(mr) == 0);
  return is_shown;
}

}  // namespace

PROGRAM(loads_alternate_path) {
  const Endpoint end;
  ibv_qp_attr attr = end.attributes_for_rtr(end.qp->qp_num);
  attr.alt_ah_attr = attr.ah_attr;
  attr.alt_port_num = 1;
  EXPECT(ibv_modify_qp(end.qp, &attr, kToRtr | IBV_QP_ALT_PATH) == 0);
}

PROGRAM(sets_controlled_qkey) {
  const Endpoint end{{.type = IBV_QPT_UD}};
  ibv_qp_attr attr{.qkey = 0x8001'0000};
  EXPECT(ibv_modify_qp(end.qp, &attr, IBV_QP_QKEY) == 0);
}

PROGRAM(drains_send_queue) {
  const Pair pair;
  ibv_qp_attr attr{.qp_state = IBV_QPS_SQD};
  EXPECT(ibv_modify_qp(pair.a.qp, &attr, IBV_QP_STATE) == 0);
}

PROGRAM(resizes_srq) {
  const Endpoint end{{.has_srq = true}};
  ibv_srq_attr attr{.max_wr = 8};
  EXPECT(ibv_modify_srq(end.srq, &attr, IBV_SRQ_MAX_WR) == 0);
}

PROGRAM(registers_zero_based) {
  const Endpoint end;
  EXPECT(ibv_dereg_mr(ibv_reg_mr(end.pd, end.memory, 8, IBV_ACCESS_ZERO_BASED)) == 0);
}

PROGRAM(asks_for_atomic_write) {
  const Endpoint end;
  ibv_qp_init_attr_ex attr{.send_cq = end.cq,
                           .recv_cq = end.cq,
                           .qp_type = IBV_QPT_RC,
                           .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                           .pd = end.pd,
                           .send_ops_flags = IBV_QP_EX_WITH_ATOMIC_WRITE};
  EXPECT(ibv_destroy_qp(ibv_create_qp_ex(end.context, &attr)) == 0);
}

PROGRAM(binds_long_window) {
  Pair pair;
  bind_window(pair.a, ibv_reg_mr(pair.a.pd, pair.a.memory, 3UL << 30, IBV_ACCESS_ON_DEMAND | IBV_ACCESS_MW_BIND));
}

PROGRAM(registers_shared_file) {
  const Endpoint end;
  std::string path = std::string{std::getenv("TEST_FOLDER")} + "/sharedXXXXXX";
  const int file = mkstemp(path.data());
  EXPECT(unlink(path.c_str()) == 0 && ftruncate(file, kSize) == 0);
  void* shared = mmap(nullptr, kSize, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  void* copied = mmap(nullptr, kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
  EXPECT(ibv_dereg_mr(ibv_reg_mr(end.pd, shared, kSize, IBV_ACCESS_REMOTE_READ)) == 0);
  EXPECT(ibv_dereg_mr(ibv_reg_mr(end.pd, copied, kSize, kAllAccess)) == 0);
  EXPECT(ibv_dereg_mr(ibv_reg_mr(end.pd, shared, kSize, kAllAccess)) == 0);
}

PROGRAM(counts_on_extras) {
  Pair pair;
  const bool has_new_rkey = bind_window(pair.a, ibv_reg_mr(pair.a.pd, pair.a.memory, 8, IBV_ACCESS_MW_BIND));
  EXPECT(pair.a.post(pair.a.request(IBV_WR_RDMA_WRITE, 100)) == 0);
  std::printf("new rkey: %d, length sent: %d\n", has_new_rkey, next_completion(pair.a.cq).byte_len == 100);
}

}  // namespace verbena::mistakes
