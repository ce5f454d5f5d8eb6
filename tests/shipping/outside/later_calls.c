/* Uses the calls that rdma-core has added since version 44. It needs the headers of version 65. */
#include <assert.h>
#include <errno.h>
#include <netinet/in.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <string.h>

enum { kSize = 1 << 16 };

static void check_buffers(struct ibv_context* context) {
  struct ibv_pd *pd = ibv_alloc_pd(context), *other_pd = ibv_alloc_pd(context);
  struct ibv_buf* buffer = NULL;
  char* bytes = ibv_alloc_buf(pd, kSize, &buffer);
  assert(bytes != NULL);
  memset(bytes, 1, kSize);
  assert(ibv_reg_buf_mr(other_pd, buffer, bytes, kSize, 0) == NULL && errno == EINVAL);
  assert(ibv_reg_buf_mr(pd, buffer, bytes + 1, kSize, 0) == NULL && errno == EINVAL);
  assert(ibv_export_buf_dmabuf_fd(buffer) == -1 && errno == ENODATA);
  struct ibv_mr* region = ibv_reg_buf_mr(pd, buffer, bytes + 1, kSize - 1, IBV_ACCESS_LOCAL_WRITE);
  assert(region != NULL && region->addr == bytes + 1 && region->length == kSize - 1 && ibv_dereg_mr(region) == 0);

  struct ibv_mr_init_attr attr = {.length = 9, .comp_mask = IBV_REG_MR_MASK_ADDR | IBV_REG_MR_MASK_BUF};
  attr.addr = bytes, attr.buf = buffer;
  region = ibv_reg_mr_ex(pd, &attr);
  assert(region != NULL && region->addr == bytes && region->length == 9 && ibv_dereg_mr(region) == 0);
  attr.comp_mask |= IBV_REG_MR_MASK_IOVA, attr.iova = 1; /* At another offset in its page. */
  assert(ibv_reg_mr_ex(pd, &attr) == NULL && errno == EINVAL);
  attr.comp_mask = IBV_REG_MR_MASK_FD;
  assert(ibv_reg_mr_ex(pd, &attr) == NULL && errno == EOPNOTSUPP);
  ibv_free_buf(buffer);
}

static void check_absent_features(struct ibv_context* context) {
  struct ibv_comp_cntr_caps caps = {.max_counters = 1};
  assert(ibv_query_comp_cntr_caps(context, &caps) == 0 && caps.max_counters == 0);
  assert(ibv_create_comp_cntr(context, &(struct ibv_comp_cntr_init_attr){0}) == NULL && errno == EOPNOTSUPP);
  assert(ibv_alloc_dmah(context, &(struct ibv_dmah_init_attr){0}) == NULL && errno == EOPNOTSUPP);
}

static void check_events(void) {
  struct rdma_event_channel* channel = rdma_create_event_channel();
  struct rdma_cm_id* id = NULL;
  struct rdma_cm_event* event = NULL;
  assert(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) == 0);
  assert(rdma_write_cm_event(id, RDMA_CM_EVENT_ESTABLISHED, 0, 0) == -1 && errno == EINVAL);
  assert(rdma_write_cm_event(id, RDMA_CM_EVENT_USER, 5, 1ULL << 40) == 0 && rdma_get_cm_event(channel, &event) == 0);
  assert(event->event == RDMA_CM_EVENT_USER && event->id == id && event->status == 5 && event->param.arg == 1ULL << 40);
  assert(strcmp(rdma_event_str(event->event), "RDMA_CM_EVENT_USER") == 0 && rdma_ack_cm_event(event) == 0);

  struct rdma_addrinfo hints = {.ai_flags = RAI_DNS | RAI_NUMERICHOST, .ai_port_space = RDMA_PS_TCP}, *found = NULL;
  assert(rdma_query_addrinfo(id, &found) == -1 && errno == ENOENT);
  assert(rdma_resolve_addrinfo(id, "127.0.0.1", "7471", &hints) == 0 && rdma_get_cm_event(channel, &event) == 0);
  assert(event->event == RDMA_CM_EVENT_ADDRINFO_RESOLVED && rdma_ack_cm_event(event) == 0);
  assert(rdma_resolve_addrinfo(id, "127.0.0.1", "7471", &hints) == -1 && errno == EBUSY);
  assert(rdma_query_addrinfo(id, &found) == 0 && ((struct sockaddr_in*)found->ai_dst_addr)->sin_port == htons(7471));
  rdma_freeaddrinfo(found);
  assert(rdma_destroy_id(id) == 0);
}

int main(void) {
  struct ibv_context* context = ibv_open_device(ibv_get_device_list(NULL)[0]);
  check_buffers(context);
  check_absent_features(context);
  check_events();
  assert(strcmp(ibv_wr_opcode_str(IBV_WR_ATOMIC_WRITE), "atomic-write") == 0);
  puts("all hold");
}
