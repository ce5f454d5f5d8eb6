// A client writes four numbers into a server's memory, with plain verbs.
// The program has two bugs on purpose. docs/tutorial.md finds and fixes them.
#include <infiniband/verbs.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

constexpr std::uint8_t kPort = 1;
constexpr std::uint8_t kGidIndex = 0;

// Ends the program if a call has returned null or false.
template <class T>
static T must(T result, const char* what) {
  if (result) return result;
  std::fprintf(stderr, "%s failed\n", what);
  std::exit(1);
}

// The two ends tell each other their addresses and keys over an ordinary socket.
template <class T>
static T exchange(int socket, const T& own) {
  T theirs{};
  must(write(socket, &own, sizeof own) == sizeof own, "write");
  if (read(socket, &theirs, sizeof theirs) != sizeof theirs) std::exit(1);  // The other end has failed, and said why.
  return theirs;
}

struct QpAddress {
  ibv_gid gid;
  std::uint32_t qp_number;
};

struct RemoteBuffer {
  std::uint64_t address;
  std::uint32_t rkey;
};

// One end of a reliable connection.
struct Endpoint {
  ibv_context* context;
  ibv_pd* pd;
  ibv_cq* cq;
  ibv_qp* qp;
};

static Endpoint open_endpoint() {
  ibv_device** devices = must(ibv_get_device_list(nullptr), "ibv_get_device_list");
  ibv_context* context = must(ibv_open_device(must(devices[0], "finding a device")), "ibv_open_device");
  ibv_free_device_list(devices);
  ibv_pd* pd = must(ibv_alloc_pd(context), "ibv_alloc_pd");
  ibv_cq* cq = must(ibv_create_cq(context, 2, nullptr, nullptr, 0), "ibv_create_cq");
  ibv_qp_init_attr attributes{.send_cq = cq,
                              .recv_cq = cq,
                              .cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
                              .qp_type = IBV_QPT_RC};
  return {context, pd, cq, must(ibv_create_qp(pd, &attributes), "ibv_create_qp")};
}

static void close_endpoint(const Endpoint& end) {
  ibv_destroy_qp(end.qp);
  ibv_destroy_cq(end.cq);
  ibv_dealloc_pd(end.pd);
  ibv_close_device(end.context);
}

static void modify_qp(ibv_qp* qp, ibv_qp_attr attributes, int mask) {
  must(ibv_modify_qp(qp, &attributes, IBV_QP_STATE | mask) == 0, "ibv_modify_qp");
}

// Takes the QP through INIT and RTR (ready to receive) to RTS (ready to send). Both ends start at PSN 0.
static void connect_endpoint(const Endpoint& end, int socket) {
  QpAddress own{.qp_number = end.qp->qp_num};
  must(ibv_query_gid(end.context, kPort, kGidIndex, &own.gid) == 0, "ibv_query_gid");
  const QpAddress peer = exchange(socket, own);
  const ibv_ah_attr path{
      .grh = {.dgid = peer.gid, .sgid_index = kGidIndex, .hop_limit = 64}, .is_global = 1, .port_num = kPort};
  modify_qp(end.qp, {.qp_state = IBV_QPS_INIT, .qp_access_flags = IBV_ACCESS_REMOTE_WRITE, .port_num = kPort},
            IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT);
  modify_qp(
      end.qp, {.qp_state = IBV_QPS_RTR, .path_mtu = IBV_MTU_1024, .dest_qp_num = peer.qp_number, .ah_attr = path},
      IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_AV | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  modify_qp(end.qp, {.qp_state = IBV_QPS_RTS, .timeout = 18, .retry_cnt = 7},
            IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC);
}

// Asks the device to copy all of `source` to `destination`.
static void post_write(ibv_qp* qp, const ibv_mr* source, RemoteBuffer destination) {
  ibv_sge bytes{reinterpret_cast<std::uintptr_t>(source->addr), static_cast<std::uint32_t>(source->length),
                source->lkey};
  ibv_send_wr request{.wr_id = 1, .sg_list = &bytes, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE};
  request.send_flags = IBV_SEND_SIGNALED;
  request.wr.rdma = {destination.address, destination.rkey};
  ibv_send_wr* refused = nullptr;
  must(ibv_post_send(qp, &request, &refused) == 0, "ibv_post_send");
}

static void wait_for_completion(ibv_cq* cq) {
  ibv_wc completion{};
  int count = 0;
  while (count == 0) count = ibv_poll_cq(cq, 1, &completion);
  must(count == 1, "ibv_poll_cq");
  if (completion.status == IBV_WC_SUCCESS) return;
  std::fprintf(stderr, "client: %s\n", ibv_wc_status_str(completion.status));
  std::exit(1);
}

static void run_server(const Endpoint& end, int socket) {
  std::array<int, 4> inbox{};
  const int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
  ibv_mr* region = must(ibv_reg_mr(end.pd, inbox.data(), inbox.size(), access), "ibv_reg_mr");
  exchange(socket, RemoteBuffer{reinterpret_cast<std::uintptr_t>(inbox.data()), region->rkey});
  exchange(socket, true);  // Returns once the client has written.
  std::printf("server: got %d %d %d %d\n", inbox[0], inbox[1], inbox[2], inbox[3]);
  ibv_dereg_mr(region);
}

static void run_client(const Endpoint& end, int socket) {
  std::array<int, 4> outbox{2, 3, 5, 7};
  ibv_mr* region = must(ibv_reg_mr(end.pd, outbox.data(), sizeof outbox, 0), "ibv_reg_mr");
  const RemoteBuffer inbox = exchange(socket, RemoteBuffer{});
  post_write(end.qp, region, inbox);
  outbox.fill(0);  // Ready for the next message.
  wait_for_completion(end.cq);
  exchange(socket, true);
  ibv_dereg_mr(region);
}

int main() {
  int sockets[2];
  must(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0, "socketpair");
  const pid_t child = fork();
  must(child >= 0, "fork");
  const bool is_server = child == 0;
  const int socket = sockets[is_server ? 0 : 1];
  close(sockets[is_server ? 1 : 0]);

  const Endpoint end = open_endpoint();
  connect_endpoint(end, socket);
  if (is_server) {
    run_server(end, socket);
  } else {
    run_client(end, socket);
  }
  close_endpoint(end);

  int status = 0;
  if (!is_server) waitpid(child, &status, 0);
  return status == 0 ? 0 : 1;
}
