// Mistakes that an adapter answers with silence.
#include <fcntl.h>
#include <pthread.h>

#include "diagnostics/endpoint.hpp"

namespace verbena::mistakes {
namespace {

void expect_lost(Pair& pair, const ibv_send_wr& send) {
  EXPECT(pair.a.perform(send) == IBV_WC_SUCCESS);
  wait_to_be_released();
  ibv_wc wc{};
  EXPECT(ibv_poll_cq(pair.b.cq, 1, &wc) == 0);
}

}  // namespace

PROGRAM(event_loop_arms_without_polling_again) {
  Pair pair;
  pair.b.post_receive(8);
  EXPECT(fcntl(pair.b.channel->fd, F_SETFL, O_NONBLOCK) == 0);
  EXPECT(pair.a.perform(pair.a.request(IBV_WR_SEND, 8)) == IBV_WC_SUCCESS);
  EXPECT(ibv_req_notify_cq(pair.b.cq, 0) == 0);
  wait_to_be_released();
  EXPECT(!is_readable(pair.b.channel->fd));
}

PROGRAM(arms_without_polling_again) {
  Pair pair;
  pair.b.post_receive(8);
  pair.b.post_receive(8);
  ibv_wc wc{};
  EXPECT(ibv_poll_cq(pair.b.cq, 1, &wc) == 0);
  EXPECT(pair.a.perform(pair.a.request(IBV_WR_SEND, 8)) == IBV_WC_SUCCESS);
  EXPECT(ibv_req_notify_cq(pair.b.cq, 0) == 0);
  const auto send_another_later = [](void* argument) -> void* {
    auto& both = *static_cast<Pair*>(argument);
    wait_to_be_released();
    EXPECT(!is_readable(both.b.channel->fd) && both.a.perform(both.a.request(IBV_WR_SEND, 8)) == IBV_WC_SUCCESS);
    return nullptr;
  };
  pthread_t sender{};
  pthread_create(&sender, nullptr, send_another_later, &pair);
  ibv_cq* cq = nullptr;
  void* context = nullptr;
  EXPECT(ibv_get_cq_event(pair.b.channel, &cq, &context) == 0);
  ibv_ack_cq_events(cq, 1);
  pthread_join(sender, nullptr);
}

PROGRAM(destroys_cq_with_event) {
  Endpoint end;
  end.connect(end.address());
  EXPECT(ibv_req_notify_cq(end.cq, 0) == 0 && end.perform(end.request(IBV_WR_RDMA_WRITE, 0)) == IBV_WC_SUCCESS);
  ibv_cq* cq = nullptr;
  void* context = nullptr;
  EXPECT(ibv_get_cq_event(end.channel, &cq, &context) == 0);
  const auto acknowledge_later = [](void* argument) -> void* {
    wait_to_be_released();
    ibv_ack_cq_events(static_cast<ibv_cq*>(argument), 1);
    return nullptr;
  };
  pthread_t acknowledger{};
  pthread_create(&acknowledger, nullptr, acknowledge_later, cq);
  pthread_detach(acknowledger);
}

PROGRAM(no_receive_for_ever) {
  Pair pair;
  EXPECT(pair.a.post(pair.a.request(IBV_WR_SEND, 8)) == 0);
  wait_to_be_released();
  pair.b.post_receive(8);
  EXPECT(next_completion(pair.a.cq).status == IBV_WC_SUCCESS);
}

PROGRAM(no_answer_for_ever) {
  Endpoint end{{.timeout = 0}};
  end.connect({.qp_number = end.qp->qp_num ^ 1});
  EXPECT(end.post(end.request(IBV_WR_SEND, 8)) == 0);
  wait_to_be_released();
}

PROGRAM(wrong_qkey) {
  Pair pair{{.type = IBV_QPT_UD}};
  pair.b.post_receive(100);
  ibv_send_wr send = pair.a.request(IBV_WR_SEND, 8);
  send.wr.ud.remote_qkey = 0x2222;
  expect_lost(pair, send);
}

PROGRAM(datagram_without_receive) {
  Pair pair{{.type = IBV_QPT_UD}};
  expect_lost(pair, pair.a.request(IBV_WR_SEND, 8));
}

PROGRAM(unreliable_send_without_receive) {
  Pair pair{{.type = IBV_QPT_UC}};
  expect_lost(pair, pair.a.request(IBV_WR_SEND, 8));
}

PROGRAM(unreliable_write_with_wrong_key) {
  Pair pair{{.type = IBV_QPT_UC}};
  pair.a.peer.rkey = pair.b.mr->lkey;
  expect_lost(pair, pair.a.request(IBV_WR_RDMA_WRITE, 8));
}

}  // namespace verbena::mistakes
