#include "diagnostics/endpoint.hpp"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <ctime>

namespace verbena::mistakes {
namespace {

char* map_memory(void* address) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (address != nullptr ? MAP_FIXED : 0);
  void* mapped = mmap(address, kSize, PROT_READ | PROT_WRITE, flags, -1, 0);
  EXPECT(mapped != MAP_FAILED);
  return static_cast<char*>(mapped);
}

template <class T>
T swap_with_peer(int socket, T value) {
  EXPECT(write(socket, &value, sizeof value) == sizeof value && read(socket, &value, sizeof value) == sizeof value);
  return value;
}

}  // namespace

ibv_context* open_device() {
  ibv_device** devices = ibv_get_device_list(nullptr);
  EXPECT(devices != nullptr);
  ibv_context* context = ibv_open_device(devices[0]);
  ibv_free_device_list(devices);
  EXPECT(context != nullptr);
  return context;
}

Endpoint::Endpoint(const Options& chosen)
    : options(chosen),
      context(open_device()),
      pd(ibv_alloc_pd(context)),
      channel(ibv_create_comp_channel(context)),
      cq(ibv_create_cq(context, options.cqe, nullptr, channel, 0)),
      memory(map_memory(nullptr)),
      mr(ibv_reg_mr(pd, memory, kSize, options.access)) {
  ibv_srq_init_attr shared{.attr = {.max_wr = options.depth, .max_sge = 2}};
  if (options.has_srq) srq = ibv_create_srq(pd, &shared);
  ibv_qp_init_attr wanted{nullptr, cq, cq, srq, {options.depth, options.depth, 2, 2, 64}, options.type};
  qp = ibv_create_qp(pd, &wanted);
  ibv_qp_attr init{.qp_state = IBV_QPS_INIT, .qkey = kQkey, .qp_access_flags = kAllAccess, .port_num = 1};
  const int by_type = options.type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
  EXPECT(mr != nullptr && ibv_modify_qp(qp, &init, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | by_type) == 0);
}

Endpoint::~Endpoint() {
  EXPECT(ibv_destroy_qp(qp) == 0 && (srq == nullptr || ibv_destroy_srq(srq) == 0));
  EXPECT((ah == nullptr || ibv_destroy_ah(ah) == 0) && (mr == nullptr || ibv_dereg_mr(mr) == 0));
  EXPECT(ibv_destroy_cq(cq) == 0 && ibv_destroy_comp_channel(channel) == 0 && ibv_dealloc_pd(pd) == 0);
  EXPECT(ibv_close_device(context) == 0);
}

ibv_qp_attr Endpoint::attributes_for_rtr(std::uint32_t peer_qp) const {
  ibv_qp_attr attr{.qp_state = IBV_QPS_RTR, .path_mtu = options.mtu, .dest_qp_num = peer_qp};
  attr.ah_attr = {.grh = {.hop_limit = 1}, .is_global = 1, .port_num = 1};
  attr.max_dest_rd_atomic = options.max_dest_rd_atomic;
  attr.min_rnr_timer = 12;
  EXPECT(ibv_query_gid(context, 1, 0, &attr.ah_attr.grh.dgid) == 0);
  return attr;
}

void Endpoint::connect(const Address& to) {
  constexpr int kReliableToRts = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
  constexpr int kUnreliableToRtr = kToRtr & ~(IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  const bool is_rc = options.type == IBV_QPT_RC, is_ud = options.type == IBV_QPT_UD;
  peer = to;
  ibv_qp_attr attr = attributes_for_rtr(peer.qp_number);
  if (is_ud) ah = ibv_create_ah(pd, &attr.ah_attr);
  EXPECT(ibv_modify_qp(qp, &attr, is_rc ? kToRtr : is_ud ? IBV_QP_STATE : kUnreliableToRtr) == 0);
  attr = {.qp_state = IBV_QPS_RTS,
          .max_rd_atomic = 16,
          .timeout = options.timeout,
          .retry_cnt = 7,
          .rnr_retry = options.rnr_retry};
  EXPECT(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | (is_rc ? kReliableToRts : 0)) == 0);
}

ibv_send_wr Endpoint::request(ibv_wr_opcode opcode, std::uint32_t length) {
  sge = {address().memory, length, mr->lkey};
  ibv_send_wr wr{.wr_id = 7, .sg_list = &sge, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED};
  if (ah != nullptr) {
    wr.wr.ud = {ah, peer.qp_number, kQkey};
  } else {
    wr.wr.rdma = {peer.memory, peer.rkey};
  }
  return wr;
}

int Endpoint::post(ibv_send_wr wr) const {
  ibv_send_wr* refused = nullptr;
  return ibv_post_send(qp, &wr, &refused);
}

void Endpoint::post_receive(std::uint32_t length, std::uint32_t offset) const {
  ibv_sge buffer{address().memory + offset, length, mr->lkey};
  ibv_recv_wr wr{.wr_id = 8, .sg_list = &buffer, .num_sge = 1}, *refused = nullptr;
  EXPECT((srq != nullptr ? ibv_post_srq_recv(srq, &wr, &refused) : ibv_post_recv(qp, &wr, &refused)) == 0);
}

ibv_wc_status Endpoint::perform(const ibv_send_wr& wr) const {
  EXPECT(post(wr) == 0);
  return next_completion(cq).status;
}

void Endpoint::deregister() {
  EXPECT(ibv_dereg_mr(mr) == 0);
  mr = nullptr;
}

void Endpoint::map_anew() const { map_memory(memory); }

int between_processes(void (*target)(Endpoint&), void (*initiator)(Endpoint&)) {
  int sockets[2];
  EXPECT(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) == 0);
  const pid_t child = fork();
  const int own = sockets[child == 0];
  close(sockets[child != 0]);
  {
    Endpoint end;
    end.connect(swap_with_peer(own, end.address()));
    if (child == 0) target(end);
    swap_with_peer(own, 'r');
    if (child != 0) initiator(end);
    swap_with_peer(own, 'd');
  }
  if (child == 0) std::exit(0);
  int status = 0;
  EXPECT(waitpid(child, &status, 0) == child && WIFEXITED(status));
  std::printf("the target was pid %d\n", child);
  return WEXITSTATUS(status);
}

ibv_wc next_completion(ibv_cq* cq) {
  ibv_wc wc{};
  int taken = 0;
  while ((taken = ibv_poll_cq(cq, 1, &wc)) == 0) usleep(200);
  EXPECT(taken == 1);
  return wc;
}

ibv_event_type next_event(ibv_context* context) {
  ibv_async_event event{};
  EXPECT(ibv_get_async_event(context, &event) == 0);
  ibv_ack_async_event(&event);
  return event.event_type;
}

bool is_readable(int descriptor) {
  pollfd wanted{.fd = descriptor, .events = POLLIN};
  return poll(&wanted, 1, 0) == 1;
}

double seconds_now() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) / 1e9;
}

void wait_to_be_released() {
  while (std::getchar() != EOF) {
  }
}

}  // namespace verbena::mistakes
