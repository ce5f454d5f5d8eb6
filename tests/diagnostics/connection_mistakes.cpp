// Mistakes with the RDMA CM.
#include <arpa/inet.h>
#include <pthread.h>
#include <rdma/rdma_verbs.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "diagnostics/endpoint.hpp"

namespace verbena::mistakes {
namespace {

rdma_cm_event* await(const rdma_cm_id* id, rdma_cm_event_type type) {
  rdma_cm_event* event = nullptr;
  EXPECT(rdma_get_cm_event(id->channel, &event) == 0 && event->event == type);
  return event;
}

// Returns its status.
int take(const rdma_cm_id* id, rdma_cm_event_type type) {
  rdma_cm_event* event = await(id, type);
  const int status = event->status;
  rdma_ack_cm_event(event);
  return status;
}

int create_qp(rdma_cm_id* id, ibv_pd* pd = nullptr) {
  ibv_qp_init_attr attr{.cap = {4, 4, 1, 1, 64}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};
  return rdma_create_qp(id, pd, &attr);
}

void destroy(rdma_cm_id* id) {
  if (id == nullptr) return;
  if (id->qp != nullptr) rdma_destroy_qp(id);
  EXPECT(rdma_destroy_id(id) == 0);
}

// A listener on a wildcard address, and a client that is ready to connect to it.
struct Parties {
  Parties() {
    sockaddr_in address{.sin_family = AF_INET};
    EXPECT(rdma_create_id(server_channel, &listener, nullptr, RDMA_PS_TCP) == 0);
    EXPECT(rdma_bind_addr(listener, reinterpret_cast<sockaddr*>(&address)) == 0 && rdma_listen(listener, 1) == 0);
    address = {AF_INET, rdma_get_src_port(listener), {htonl(INADDR_LOOPBACK)}};
    EXPECT(rdma_create_id(client_channel, &client, nullptr, RDMA_PS_TCP) == 0);
    EXPECT(rdma_resolve_addr(client, nullptr, reinterpret_cast<sockaddr*>(&address), 1000) == 0);
    take(client, RDMA_CM_EVENT_ADDR_RESOLVED);
    EXPECT(rdma_resolve_route(client, 1000) == 0);
    take(client, RDMA_CM_EVENT_ROUTE_RESOLVED);
    EXPECT(create_qp(client) == 0);
  }
  ~Parties() {
    destroy(client);
    destroy(server);
    destroy(listener);
    rdma_destroy_event_channel(client_channel);
    rdma_destroy_event_channel(server_channel);
  }
  Parties(const Parties&) = delete;
  Parties& operator=(const Parties&) = delete;

  rdma_cm_event* request(rdma_conn_param terms = {.retry_count = 7, .rnr_retry_count = 7}) {
    EXPECT(rdma_connect(client, &terms) == 0);
    rdma_cm_event* event = await(listener, RDMA_CM_EVENT_CONNECT_REQUEST);
    server = event->id;
    return event;
  }

  void establish(std::uint8_t acceptors_rnr_retry = 7) {
    rdma_ack_cm_event(request());
    rdma_conn_param terms{.rnr_retry_count = acceptors_rnr_retry};
    EXPECT(create_qp(server) == 0 && rdma_accept(server, &terms) == 0);
    take(client, RDMA_CM_EVENT_ESTABLISHED);
    take(server, RDMA_CM_EVENT_ESTABLISHED);
  }

  void send() const {
    char text[] = "hello";
    EXPECT(rdma_post_send(client, nullptr, text, sizeof text, nullptr, IBV_SEND_INLINE) == 0);
  }

  ibv_mr* post_receive() const {
    void* memory = mmap(nullptr, kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ibv_mr* mr = rdma_reg_msgs(server, memory, kSize);
    EXPECT(rdma_post_recv(server, memory, memory, kSize, mr) == 0);
    return mr;
  }

  rdma_event_channel* server_channel = rdma_create_event_channel();
  rdma_event_channel* client_channel = rdma_create_event_channel();
  rdma_cm_id* listener = nullptr;
  rdma_cm_id* client = nullptr;
  rdma_cm_id* server = nullptr;
};

}  // namespace

PROGRAM(acceptor_allows_no_retry) {
  Parties parties;
  parties.establish(0);
  parties.send();
  EXPECT(next_completion(parties.client->send_cq).status == IBV_WC_RNR_RETRY_EXC_ERR);
}

PROGRAM(posts_receive_late) {
  Parties parties;
  parties.establish();
  const double start = seconds_now();
  parties.send();
  wait_to_be_released();
  ibv_mr* mr = parties.post_receive();
  EXPECT(next_completion(parties.client->send_cq).status == IBV_WC_SUCCESS && seconds_now() - start >= 0.655);
  EXPECT(next_completion(parties.server->recv_cq).status == IBV_WC_SUCCESS && ibv_dereg_mr(mr) == 0);
}

PROGRAM(destroys_id_with_event) {
  Parties parties;
  const auto acknowledge_later = [](void* event) -> void* {
    wait_to_be_released();
    rdma_ack_cm_event(static_cast<rdma_cm_event*>(event));
    return nullptr;
  };
  pthread_t acknowledger{};
  pthread_create(&acknowledger, nullptr, acknowledge_later, parties.request());
  pthread_detach(acknowledger);
}

PROGRAM(disconnects_on_one_side) {
  Parties parties;
  parties.establish();
  EXPECT(rdma_disconnect(parties.client) == 0);
  take(parties.server, RDMA_CM_EVENT_DISCONNECTED);
  wait_to_be_released();
  EXPECT(!is_readable(parties.client_channel->fd) && rdma_disconnect(parties.server) == 0);
  take(parties.client, RDMA_CM_EVENT_DISCONNECTED);
}

PROGRAM(frees_state_on_disconnected) {
  Parties parties;
  parties.establish();
  ibv_mr* mr = parties.post_receive();
  parties.send();
  EXPECT(next_completion(parties.client->send_cq).status == IBV_WC_SUCCESS && rdma_disconnect(parties.client) == 0);
  take(parties.server, RDMA_CM_EVENT_DISCONNECTED);
  EXPECT(rdma_disconnect(parties.server) == 0);
  munmap(mr->addr, kSize);
  const ibv_wc stale = next_completion(parties.server->recv_cq);
  EXPECT(stale.status == IBV_WC_SUCCESS && stale.wr_id == reinterpret_cast<std::uint64_t>(mr->addr));
  EXPECT(ibv_dereg_mr(mr) == 0);
}

PROGRAM(too_much_private_data) {
  const Parties parties;
  const char data[57]{};
  rdma_conn_param terms{.private_data = data, .private_data_len = sizeof data};
  EXPECT(rdma_connect(parties.client, &terms) == -1 && errno == EINVAL);
}

PROGRAM(compares_private_data_length) {
  Parties parties;
  const char padded[56] = "abc";
  rdma_cm_event* event = parties.request({.private_data = "abcdef", .private_data_len = 3});
  const rdma_conn_param& got = event->param.conn;
  EXPECT(got.private_data_len == sizeof padded && std::memcmp(got.private_data, padded, sizeof padded) == 0);
  rdma_ack_cm_event(event);
}

PROGRAM(nobody_listens) {
  Parties parties;
  destroy(parties.listener);
  parties.listener = nullptr;
  EXPECT(rdma_connect(parties.client, nullptr) == 0 && take(parties.client, RDMA_CM_EVENT_REJECTED) == 8);
}

PROGRAM(server_rejects) {
  Parties parties;
  rdma_ack_cm_event(parties.request());
  EXPECT(rdma_reject(parties.server, nullptr, 0) == 0 && take(parties.client, RDMA_CM_EVENT_REJECTED) == 28);
}

PROGRAM(uses_context_of_wildcard) {
  const Parties parties;
  EXPECT(parties.listener->verbs == nullptr && ibv_alloc_pd(parties.listener->verbs) == nullptr);
}

PROGRAM(leaks_qp_of_rdma_cm) {
  static rdma_cm_id* id = nullptr;
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
  EXPECT(rdma_create_id(nullptr, &id, nullptr, RDMA_PS_TCP) == 0);
  EXPECT(rdma_bind_addr(id, reinterpret_cast<sockaddr*>(&address)) == 0 && create_qp(id) == 0);
}

PROGRAM(pd_of_another_context) {
  Parties parties;
  const Endpoint other;
  rdma_ack_cm_event(parties.request());
  EXPECT(create_qp(parties.server, other.pd) == -1 && errno == EINVAL);
}

}  // namespace verbena::mistakes
