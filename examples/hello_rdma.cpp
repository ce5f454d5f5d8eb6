// One process writes straight into the memory of another. This is ordinary RDMA CM code and runs on any adapter.
//
//   verbena run -- hello_rdma server 127.0.0.1 &
//   verbena run -- hello_rdma client 127.0.0.1
#include <rdma/rdma_verbs.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

namespace {

// Where the client may write. It travels in the private data of the server's acceptance.
struct Target {
  std::uint64_t address;
  std::uint32_t key;
};

void check(bool succeeded, const char* call) {
  if (succeeded) return;
  std::perror(call);
  std::exit(1);
}

// An id without an event channel is synchronous: each call returns when its work is done.
rdma_cm_id* create_endpoint(const char* address, int flags) {
  const rdma_addrinfo hints{.ai_flags = flags, .ai_port_space = RDMA_PS_TCP};
  rdma_addrinfo* info = nullptr;
  check(rdma_getaddrinfo(address, "7471", &hints, &info) == 0, "rdma_getaddrinfo");
  ibv_qp_init_attr qp{.cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1}};
  rdma_cm_id* id = nullptr;
  check(rdma_create_ep(&id, info, nullptr, &qp) == 0, "rdma_create_ep");
  rdma_freeaddrinfo(info);
  return id;
}

void run_server(const char* address) {
  rdma_cm_id* listener = create_endpoint(address, RAI_PASSIVE);
  rdma_cm_id* id = nullptr;
  check(rdma_listen(listener, 1) == 0, "rdma_listen");
  check(rdma_get_request(listener, &id) == 0, "rdma_get_request");

  std::array<char, 64> buffer{};
  ibv_mr* region = rdma_reg_write(id, buffer.data(), buffer.size() - 1);
  check(region != nullptr, "rdma_reg_write");
  const Target target{reinterpret_cast<std::uintptr_t>(buffer.data()), region->rkey};
  rdma_conn_param acceptance{.private_data = &target, .private_data_len = sizeof target};
  check(rdma_accept(id, &acceptance) == 0, "rdma_accept");

  // The server takes no part in the write. It only waits for the client to hang up.
  rdma_cm_event* disconnected = nullptr;
  check(rdma_get_cm_event(id->channel, &disconnected) == 0, "rdma_get_cm_event");
  rdma_ack_cm_event(disconnected);
  std::printf("The client wrote: %s\n", buffer.data());

  rdma_dereg_mr(region);
  rdma_destroy_ep(id);
  rdma_destroy_ep(listener);
}

void run_client(const char* address) {
  rdma_cm_id* id = create_endpoint(address, 0);
  check(rdma_connect(id, nullptr) == 0, "rdma_connect");
  Target target{};
  std::memcpy(&target, id->event->param.conn.private_data, sizeof target);

  std::array<char, 16> greeting{"Hello, RDMA!"};
  ibv_mr* region = rdma_reg_msgs(id, greeting.data(), greeting.size());
  check(region != nullptr, "rdma_reg_msgs");
  check(rdma_post_write(id, nullptr, greeting.data(), greeting.size(), region, IBV_SEND_SIGNALED, target.address,
                        target.key) == 0,
        "rdma_post_write");
  ibv_wc completion{};
  check(rdma_get_send_comp(id, &completion) == 1, "rdma_get_send_comp");
  std::printf("The write ended with: %s\n", ibv_wc_status_str(completion.status));

  check(rdma_disconnect(id) == 0, "rdma_disconnect");
  rdma_dereg_mr(region);
  rdma_destroy_ep(id);
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view role = argc == 3 ? argv[1] : "";
  if (role != "server" && role != "client") {
    std::fputs("usage: hello_rdma server|client ADDRESS\n", stderr);
    return 2;
  }
  (role == "server" ? run_server : run_client)(argv[2]);
}
