// Finds the verbs as NCCL does, by dlopen of the bare name and dlvsym, and writes to itself through them.
#include <dlfcn.h>
#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

namespace {

void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "%s failed\n", what);
  std::exit(1);
}

template <class Function>
Function* find(const char* name, const char* version) {
  static void* const library = dlopen("libibverbs.so", RTLD_NOW);
  require(library != nullptr, "dlopen");
  void* found = dlvsym(library, name, version);
  require(found != nullptr, name);
  return reinterpret_cast<Function*>(found);
}

#define VERB_AT(name, version) find<decltype(name)>(#name, version)
#define VERB(name) VERB_AT(name, "IBVERBS_1.1")

void connect_to_itself(ibv_qp* qp) {
  ibv_qp_attr to{.qp_state = IBV_QPS_INIT,
                 .path_mtu = IBV_MTU_1024,
                 .dest_qp_num = qp->qp_num,
                 .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
                 .ah_attr = {.grh = {.hop_limit = 1}, .is_global = 1, .port_num = 1},
                 .port_num = 1,
                 .timeout = 14};
  require(VERB(ibv_query_gid)(qp->context, 1, 0, &to.ah_attr.grh.dgid) == 0, "ibv_query_gid");
  const auto move = [&](ibv_qp_state state, int mask) {
    to.qp_state = state;
    require(VERB(ibv_modify_qp)(qp, &to, IBV_QP_STATE | mask) == 0, "ibv_modify_qp");
  };
  move(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  move(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                        IBV_QP_MIN_RNR_TIMER);
  move(IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}

void write_and_wait(ibv_qp* qp, const ibv_mr* mr, const void* from, void* to, std::uint32_t length) {
  ibv_sge piece{reinterpret_cast<std::uintptr_t>(from), length, mr->lkey};
  ibv_send_wr write{.sg_list = &piece, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};
  write.wr.rdma = {reinterpret_cast<std::uintptr_t>(to), mr->rkey};
  ibv_send_wr* refused = nullptr;
  require(ibv_post_send(qp, &write, &refused) == 0, "ibv_post_send");
  ibv_wc completion{.status = IBV_WC_GENERAL_ERR};
  while (ibv_poll_cq(qp->send_cq, 1, &completion) == 0) {
  }
  require(completion.status == IBV_WC_SUCCESS, "the write");
}

}  // namespace

int main() {
  require(VERB(ibv_fork_init)() == 0, "ibv_fork_init");
  ibv_device** devices = VERB(ibv_get_device_list)(nullptr);
  require(devices != nullptr && devices[0] != nullptr, "ibv_get_device_list");
  ibv_context* context = VERB(ibv_open_device)(devices[0]);
  require(context != nullptr, "ibv_open_device");
  ibv_pd* pd = VERB(ibv_alloc_pd)(context);
  ibv_cq* cq = VERB(ibv_create_cq)(context, 1, nullptr, nullptr, 0);
  require(pd != nullptr && cq != nullptr, "ibv_alloc_pd or ibv_create_cq");

  static std::array<std::array<char, 32>, 2> texts{{{"found by name"}, {}}};
  const unsigned access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_RELAXED_ORDERING;
  ibv_mr* mr = VERB_AT(ibv_reg_mr_iova2, "IBVERBS_1.8")(pd, &texts, sizeof texts,
                                                        reinterpret_cast<std::uintptr_t>(&texts), access);
  ibv_qp_init_attr wanted{.send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
  ibv_qp* qp = VERB(ibv_create_qp)(pd, &wanted);
  require(mr != nullptr && qp != nullptr, "ibv_reg_mr_iova2 or ibv_create_qp");

  connect_to_itself(qp);
  write_and_wait(qp, mr, &texts[0], &texts[1], texts[0].size());
  std::printf("%s: %s\n", VERB(ibv_get_device_name)(devices[0]), texts[1].data());

  VERB(ibv_free_device_list)(devices);
  require(VERB(ibv_destroy_qp)(qp) == 0 && VERB(ibv_dereg_mr)(mr) == 0 && VERB(ibv_destroy_cq)(cq) == 0 &&
              VERB(ibv_dealloc_pd)(pd) == 0 && VERB(ibv_close_device)(context) == 0,
          "tearing down");
}
