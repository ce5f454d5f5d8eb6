#include "probing_library.hpp"

int probe_device(ibv_pd* pd, ibv_cq* cq) {
  ibv_qp_init_attr raw{.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RAW_PACKET};
  ibv_qp_init_attr roomy{.send_cq = cq, .recv_cq = cq, .cap = {.max_inline_data = 1 << 20}, .qp_type = IBV_QPT_RC};
  ibv_alloc_dm_attr memory{.length = 64};
  return (ibv_create_qp(pd, &raw) == nullptr) + (ibv_create_qp(pd, &roomy) == nullptr) +
         (ibv_alloc_dm(pd->context, &memory) == nullptr);
}
