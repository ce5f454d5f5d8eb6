#include "endpoint.hpp"

#include <array>

namespace verbena::bench {
namespace {

constexpr int kRemoteAccess = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
constexpr std::uint8_t kReadsInFlight = 16;

ibv_sge piece_of(const ibv_mr* mr, std::span<char> bytes) {
  return {reinterpret_cast<std::uintptr_t>(bytes.data()), static_cast<std::uint32_t>(bytes.size()), mr->lkey};
}

}  // namespace

Endpoint::Endpoint(int cq_entries)
    : context_(made(ibv_open_device(made(*made(ibv_get_device_list(nullptr), "listing devices"), "finding a device")),
                    "ibv_open_device")),
      pd_(made(ibv_alloc_pd(context_), "ibv_alloc_pd")),
      cq_(made(ibv_create_cq(context_, cq_entries, nullptr, nullptr, 0), "ibv_create_cq")) {}

ibv_mr* Endpoint::register_memory(void* address, std::size_t size) const {
  return made(ibv_reg_mr(pd_, address, size, IBV_ACCESS_LOCAL_WRITE | kRemoteAccess), "ibv_reg_mr");
}

ibv_qp* Endpoint::create_qp(std::uint32_t depth, ibv_cq* cq) const {
  if (cq == nullptr) cq = cq_;
  ibv_qp_init_attr wanted{.send_cq = cq, .recv_cq = cq, .cap = {depth, depth, 1, 1}, .qp_type = IBV_QPT_RC};
  return made(ibv_create_qp(pd_, &wanted), "ibv_create_qp");
}

ibv_ah_attr Endpoint::own_address() const {
  ibv_ah_attr address{.grh = {.hop_limit = 1}, .is_global = 1, .port_num = 1};
  require(ibv_query_gid(context_, 1, 0, &address.grh.dgid) == 0, "ibv_query_gid");
  return address;
}

void Endpoint::connect(ibv_qp* qp, std::uint32_t peer_number) const {
  ibv_qp_attr to{.path_mtu = IBV_MTU_4096,
                 .dest_qp_num = peer_number,
                 .qp_access_flags = kRemoteAccess,
                 .ah_attr = own_address(),
                 .max_rd_atomic = kReadsInFlight,
                 .max_dest_rd_atomic = kReadsInFlight,
                 .min_rnr_timer = 1,
                 .port_num = 1,
                 .timeout = 14,
                 .retry_cnt = 7,
                 .rnr_retry = 7};
  constexpr std::array<std::pair<ibv_qp_state, int>, 3> kSteps{
      {{IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS},
       {IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                         IBV_QP_MIN_RNR_TIMER},
       {IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC}}};
  for (const auto& [state, mask] : kSteps) {
    to.qp_state = state;
    require(ibv_modify_qp(qp, &to, IBV_QP_STATE | mask) == 0, "ibv_modify_qp");
  }
}

std::vector<ibv_qp*> Endpoint::connect_qps(const ProcessPair& pair, std::size_t count) const {
  std::vector<ibv_qp*> qps(count);
  for (ibv_qp*& qp : qps) {
    qp = create_qp();
    connect(qp, pair.exchange(qp->qp_num));
  }
  pair.meet();
  return qps;
}

ibv_wc Endpoint::await_completion() const { return bench::await_completion(cq_); }

ibv_wc await_completion(ibv_cq* cq) {
  ibv_wc completion;
  int count = 0;
  while (count == 0) count = ibv_poll_cq(cq, 1, &completion);
  require(count == 1 && completion.status == IBV_WC_SUCCESS, "a completion");
  return completion;
}

void post_request(ibv_qp* qp, ibv_wr_opcode opcode, const ibv_mr* mr, std::span<char> bytes, RemoteBuffer remote,
                  bool is_signalled) {
  ibv_sge piece = piece_of(mr, bytes);
  ibv_send_wr request{.wr_id = piece.addr, .sg_list = &piece, .num_sge = 1, .opcode = opcode};
  if (is_signalled) request.send_flags = IBV_SEND_SIGNALED;
  if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    request.wr.atomic = {.remote_addr = remote.address, .compare_add = 1, .rkey = remote.rkey};
  } else {
    request.wr.rdma = {remote.address, remote.rkey};
  }
  ibv_send_wr* refused = nullptr;
  require(ibv_post_send(qp, &request, &refused) == 0, "ibv_post_send");
}

void post_receive(ibv_qp* qp, const ibv_mr* mr, std::span<char> bytes) {
  ibv_sge piece = piece_of(mr, bytes);
  ibv_recv_wr request{.wr_id = piece.addr, .sg_list = &piece, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  require(ibv_post_recv(qp, &request, &refused) == 0, "ibv_post_recv");
}

}  // namespace verbena::bench
