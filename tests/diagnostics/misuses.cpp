// For --check: bugs that an adapter hides, and then programs that only look like them.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <initializer_list>
#include <utility>

#include "diagnostics/endpoint.hpp"

namespace verbena::mistakes {
namespace {

bool succeeds(const Endpoint& end) { return next_completion(end.cq).status == IBV_WC_SUCCESS; }

void send_text(Endpoint& from, const char* text) {
  std::memcpy(from.memory, text, std::strlen(text));
  EXPECT(from.perform(from.request(IBV_WR_SEND, std::strlen(text))) == IBV_WC_SUCCESS);
}

void write_into_receive(const Options& options) {
  Pair pair{{}, options};
  pair.b.post_receive(64);
  pair.b.memory[2] = 'x';
  send_text(pair.a, "hello");
  EXPECT(succeeds(pair.b) && std::strcmp(pair.b.memory, "hello") == 0);
}

}  // namespace

PROGRAM(changes_send_buffer) {
  Pair pair;
  pair.b.post_receive(64);
  EXPECT(pair.a.post(pair.a.request(IBV_WR_SEND, 64)) == 0);
  pair.a.memory[63] = 'x';
  EXPECT(succeeds(pair.a) && succeeds(pair.b));
}

PROGRAM(changes_send_buffer_after_the_transfer) {
  Pair pair;
  EXPECT(ibv_req_notify_cq(pair.a.cq, 0) == 0);
  pair.b.post_receive(64);
  EXPECT(pair.a.post(pair.a.request(IBV_WR_SEND, 64)) == 0);
  while (!is_readable(pair.a.channel->fd)) usleep(200);
  pair.a.memory[0] = 'x';
  EXPECT(succeeds(pair.a));
}

PROGRAM(changes_unsignalled_send_buffer) {
  Pair pair;
  ibv_send_wr send = pair.a.request(IBV_WR_SEND, 64);
  send.send_flags = 0;
  EXPECT(pair.a.post(send) == 0);
  pair.a.memory[0] = 'x';
  pair.b.post_receive(64);
  EXPECT(pair.a.perform(pair.a.request(IBV_WR_RDMA_WRITE, 0)) == IBV_WC_SUCCESS);
}

PROGRAM(writes_into_receive) { write_into_receive({}); }

PROGRAM(writes_into_shared_receive) { write_into_receive({.has_srq = true}); }

PROGRAM(writes_into_read) {
  Pair pair;
  // In SQD the READ cannot land between the post and the store.
  ibv_qp_attr pause{.qp_state = IBV_QPS_SQD}, resume{.qp_state = IBV_QPS_RTS};
  EXPECT(ibv_modify_qp(pair.a.qp, &pause, IBV_QP_STATE) == 0 && pair.a.post(pair.a.request(IBV_WR_RDMA_READ, 64)) == 0);
  pair.a.memory[9] = 'x';
  EXPECT(ibv_modify_qp(pair.a.qp, &resume, IBV_QP_STATE) == 0 && succeeds(pair.a));
}

PROGRAM(deregisters_under_receive) {
  Pair pair;
  pair.b.post_receive(64);
  pair.b.deregister();
  EXPECT(pair.a.perform(pair.a.request(IBV_WR_SEND, 8)) == IBV_WC_REM_OP_ERR);
  EXPECT(next_completion(pair.b.cq).status == IBV_WC_LOC_PROT_ERR);
}

PROGRAM(deregisters_under_send) {
  Pair pair;
  EXPECT(pair.a.post(pair.a.request(IBV_WR_SEND, 64)) == 0);
  pair.a.deregister();
}

PROGRAM(destroys_address_under_send) {
  Pair pair{{.type = IBV_QPT_UD}};
  pair.b.post_receive(128);
  EXPECT(pair.a.post(pair.a.request(IBV_WR_SEND, 64)) == 0);
  EXPECT(ibv_destroy_ah(std::exchange(pair.a.ah, nullptr)) == 0);
}

PROGRAM(destroys_address_after_completion) {
  Pair pair{{.type = IBV_QPT_UD}};
  pair.b.post_receive(128);
  EXPECT(pair.a.perform(pair.a.request(IBV_WR_SEND, 64)) == IBV_WC_SUCCESS);
  EXPECT(ibv_destroy_ah(std::exchange(pair.a.ah, nullptr)) == 0);
}

PROGRAM(unmaps_under_receive) {
  Pair pair;
  pair.b.post_receive(64);
  munmap(pair.b.memory, kSize);
  send_text(pair.a, "hello");
  EXPECT(succeeds(pair.b));
}

PROGRAM(unmaps_under_send) {
  Pair pair;
  EXPECT(pair.a.post(pair.a.request(IBV_WR_SEND, 64)) == 0);
  pair.a.map_anew();
  pair.b.post_receive(64);
  EXPECT(next_completion(pair.a.cq).status == IBV_WC_LOC_PROT_ERR);
}

PROGRAM(uses_lkey_of_unmapped_memory) {
  Pair pair;
  pair.a.map_anew();
  EXPECT(pair.a.perform(pair.a.request(IBV_WR_RDMA_WRITE, 64)) == IBV_WC_LOC_PROT_ERR);
}

PROGRAM(peer_uses_rkey_of_unmapped_memory) {
  const auto write = [](Endpoint& end) {
    EXPECT(end.perform(end.request(IBV_WR_RDMA_WRITE, 64)) == IBV_WC_REM_ACCESS_ERR);
  };
  std::exit(between_processes([](Endpoint& end) { end.map_anew(); }, write));
}

PROGRAM(has_finding_and_fails) {
  deregisters_under_send();
  std::exit(3);
}

PROGRAM(has_small_cq) { const Endpoint end{{.cqe = 255}}; }

PROGRAM(leaks) {
  const Endpoint end;
  static ibv_cq* leaked[2];
  ibv_context* context = open_device();
  for (ibv_cq*& cq : leaked) cq = ibv_create_cq(context, 1, nullptr, nullptr, 0);
}

PROGRAM(warns_before_and_after_dlopen) {
  ibv_context* first = open_device();
  EXPECT(ibv_alloc_pd(first) != nullptr && ibv_close_device(first) == 0);
  void* plugin = dlopen("libplugin.so", RTLD_NOW);
  EXPECT(plugin != nullptr);
  ibv_context* second = open_device();
  EXPECT(reinterpret_cast<bool (*)(ibv_context*)>(dlsym(plugin, "leak_pd"))(second) && ibv_close_device(second) == 0);
}

PROGRAM(reads_before_completion) {
  Pair pair;
  std::strcpy(pair.b.memory, "there was more here");
  pair.b.post_receive(64);
  send_text(pair.a, "hello");
  EXPECT(std::strcmp(pair.b.memory, "there was more here") == 0);
  EXPECT(succeeds(pair.b) && std::strcmp(pair.b.memory, "hello was more here") == 0);
}

PROGRAM(reads_message_after_posting_again) {
  for (const bool has_srq : {false, true}) {
    Pair pair{{}, {.has_srq = has_srq}};
    pair.b.post_receive(64);
    send_text(pair.a, "hello");
    EXPECT(succeeds(pair.b));
    pair.b.post_receive(64);
    EXPECT(std::strcmp(pair.b.memory, "hello") == 0);
    send_text(pair.a, "again");
    EXPECT(succeeds(pair.b) && std::strcmp(pair.b.memory, "again") == 0);
  }
}

PROGRAM(shares_one_buffer) {
  Pair pair;
  pair.b.post_receive(64);
  pair.b.post_receive(64);
  std::strcpy(pair.a.memory, "ping");
  pair.a.post_receive(64);
  for (const unsigned flags : {unsigned{IBV_SEND_INLINE}, 0U}) {
    ibv_send_wr send = pair.a.request(IBV_WR_SEND, 64);
    send.send_flags |= flags;
    EXPECT(pair.a.perform(send) == IBV_WC_SUCCESS && succeeds(pair.b) && std::strcmp(pair.b.memory, "ping") == 0);
  }
  send_text(pair.b, "pong");
  EXPECT(succeeds(pair.a) && std::strcmp(pair.a.memory, "pong") == 0);
}

PROGRAM(peer_uses_receive_buffer) {
  Pair pair;
  std::strcpy(pair.b.memory, "old");
  pair.b.post_receive(64);
  EXPECT(pair.a.perform(pair.a.request(IBV_WR_RDMA_READ, 64)) == IBV_WC_SUCCESS &&
         std::strcmp(pair.a.memory, "old") == 0);
  std::strcpy(pair.a.memory, "new");
  EXPECT(pair.a.perform(pair.a.request(IBV_WR_RDMA_WRITE_WITH_IMM, 64)) == IBV_WC_SUCCESS);
  EXPECT(succeeds(pair.b) && std::strcmp(pair.b.memory, "new") == 0);
}

PROGRAM(reuses_buffer_after_reply) {
  Pair pair{{.cqe = 130}, {}};
  for (char round = 1; round <= 3; ++round) {
    pair.a.post_receive(8, 1024);
    pair.b.post_receive(8, 1024);
    pair.a.memory[0] = round;
    ibv_send_wr send = pair.a.request(IBV_WR_SEND, 8);
    send.send_flags = 0;
    EXPECT(pair.a.post(send) == 0 && succeeds(pair.b) && pair.b.memory[1024] == round);
    send_text(pair.b, "got it");
    EXPECT(succeeds(pair.a));
  }
}

PROGRAM(frees_after_moving_to_error) {
  Pair pair;
  pair.b.post_receive(64);
  ibv_qp_attr error{.qp_state = IBV_QPS_ERR};
  EXPECT(ibv_modify_qp(pair.b.qp, &error, IBV_QP_STATE) == 0);
  pair.b.deregister();
  EXPECT(pair.b.memory[0] == 0);
  munmap(pair.b.memory, kSize);
  munmap(pair.a.memory, kSize);
}

PROGRAM(registers_anew_after_unmapping) {
  Pair pair;
  ibv_mr* stale = pair.a.mr;
  pair.a.map_anew();
  pair.a.mr = ibv_reg_mr(pair.a.pd, pair.a.memory, kSize, kAllAccess);
  EXPECT(ibv_dereg_mr(stale) == 0 && pair.a.perform(pair.a.request(IBV_WR_RDMA_WRITE, 64)) == IBV_WC_SUCCESS);
}

}  // namespace verbena::mistakes
