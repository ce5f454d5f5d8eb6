// What a queue pair does in each state, and the events of moving between them.
#include "support/tables.hpp"

namespace verbena::test {
namespace {

using OwnQueues = ServiceTest;

TEST_P(OwnQueues, AreFlushedInOrderByError) {
  auto [a, b] = connected(GetParam().options);
  a.move_to(IBV_QPS_SQD);
  for (std::uint64_t id = 0; id < 4; ++id) {
    Request request = a.request(IBV_WR_SEND, 8, id);
    if (id % 2 == 1) request.flags = 0;
    a.post(request);
    a.receive(10 + id);
  }
  a.move_to(IBV_QPS_ERR);
  a.post(a.request(IBV_WR_SEND, 8, 4));
  a.receive(14);
  for (std::uint64_t id = 0; id < 5; ++id) {
    EXPECT_THAT(a.sent(), Flushes(id));
    const ibv_wc flushed = a.received();
    EXPECT_THAT(flushed, Flushes(10 + id));
    EXPECT_EQ(flushed.qp_num, a.card.qp_num);
  }
  EXPECT_TRUE(a.is_idle());
  EXPECT_EQ(a.events(), Events{});
  EXPECT_EQ(b.state(), IBV_QPS_RTS);
}

TEST_P(OwnQueues, KeepWhatArrivedBeforeTheError) {
  auto [a, b] = connected(GetParam().options);
  b.receive(1);
  b.receive(2);
  EXPECT_EQ(a.perform(a.request(IBV_WR_SEND)), IBV_WC_SUCCESS);
  std::this_thread::sleep_for(kQuiet);
  b.move_to(IBV_QPS_ERR);
  EXPECT_THAT(b.received(), Completes(1));
  EXPECT_THAT(b.received(), Flushes(2));
  EXPECT_EQ(b.bytes(GetParam().header(), 8), a.original(0, 8));
}

TEST_P(OwnQueues, AreEmptiedByResetAndWorkAgain) {
  auto [a, b] = connected(GetParam().options);
  for (int round = 0; round < 3; ++round) {
    for (std::uint32_t i = 0; i < b.options.cap.max_recv_wr; ++i) b.receive(i);
    a.post(a.request(IBV_WR_SEND, 8, 1));
    a.post(a.request(IBV_WR_SEND, 8, 2));
    EXPECT_THAT(a.sent(), Completes(1));
    for (const End* end : {&a, &b}) end->move_to(IBV_QPS_RESET);
    EXPECT_TRUE(a.is_idle());
    EXPECT_TRUE(b.is_idle());
    bring_up(a, b);
    EXPECT_TRUE(delivers(a, b));
  }
}

TEST_P(OwnQueues, TakeOnlyTheirOwnCompletionsAwayWhenDestroyed) {
  auto [a, b] = connected(GetParam().options);
  auto [other_a, other_b] = connect_siblings(a, b);
  for (const End* end : {&b, &other_b, &b}) end->receive(end->card.qp_num);
  for (const End* end : {&a, &other_a, &a}) end->post(end->request(IBV_WR_SEND, 8, end->card.qp_num));
  std::this_thread::sleep_for(kQuiet);
  a.destroy_qp();
  b.destroy_qp();
  EXPECT_THAT(other_a.sent(), Completes(other_a.card.qp_num));
  EXPECT_THAT(other_b.received(), Completes(other_b.card.qp_num));
  EXPECT_TRUE(other_a.is_idle());
  EXPECT_TRUE(other_b.is_idle());
}

TEST_P(OwnQueues, StillReceiveButHoldSendsInSqd) {
  auto [a, b] = connected(GetParam().options);
  must(a.modify({.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1}, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
  EXPECT_EQ(a.events(1), Events{IBV_EVENT_SQ_DRAINED});
  EXPECT_EQ(a.query().sq_draining, 0);
  EXPECT_TRUE(delivers(b, a));
  b.receive();
  a.post(a.request(IBV_WR_SEND));
  EXPECT_TRUE(a.is_idle());
  EXPECT_TRUE(b.is_idle());
  a.move_to(IBV_QPS_RTS);
  EXPECT_THAT(b.received(), Completes(kReceiveId));
  EXPECT_THAT(a.sent(), Completes(kRequestId));
}

INSTANTIATE_TEST_SUITE_P(, OwnQueues, testing::Values(kRc, kUc, kUd), RowName{});

TEST(Sqd, RaisesNoEventUnlessAsked) {
  auto [a, b] = connected();
  a.move_to(IBV_QPS_SQD);
  EXPECT_EQ(a.events(), Events{});
}

TEST(Sqd, DrainsARequestThatHasStarted) {
  auto [a, b] = connected();
  a.post(a.request(IBV_WR_SEND));
  EXPECT_TRUE(a.is_idle());
  must(a.modify({.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1}, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
  EXPECT_EQ(a.query().sq_draining, 1);
  EXPECT_EQ(a.events(), Events{});
  b.receive();
  EXPECT_EQ(a.events(1), Events{IBV_EVENT_SQ_DRAINED});
  EXPECT_THAT(a.sent(), Completes(kRequestId));
  EXPECT_EQ(a.query().sq_draining, 0);
}

using Sqe = ServiceTest;

TEST_P(Sqe, FlushesOnlySendsAndLeadsBackToRts) {
  auto [a, b] = connected(GetParam().options);
  a.receive(5);
  Request bad = a.request(IBV_WR_SEND);
  bad.sges[0].lkey ^= kKeySpoiler;
  EXPECT_EQ(a.perform(bad), IBV_WC_LOC_PROT_ERR);
  EXPECT_EQ(a.perform(a.request(IBV_WR_SEND)), IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(b.perform(b.request(IBV_WR_SEND)), IBV_WC_SUCCESS);
  EXPECT_THAT(a.received(), Completes(5));
  a.move_to(IBV_QPS_RTS);
  EXPECT_TRUE(delivers(a, b));
}

INSTANTIATE_TEST_SUITE_P(, Sqe, testing::Values(kUc, kUd), RowName{});

TEST(Error, OfARemoteFaultWakesTheSleepingResponder) {
  auto [a, b] = connected();
  b.receive();
  b.run([](Node& node) { must(ibv_req_notify_cq(node.recv_cq.get(), 1)); });
  EXPECT_EQ(a.perform(a.request(IBV_WR_RDMA_WRITE, Region{})), IBV_WC_REM_ACCESS_ERR);
  EXPECT_TRUE(b.run([](Node& node) { return is_readable(node.channel->fd, kTimeout); }));
  EXPECT_THAT(b.received(), Flushes(kReceiveId));
}

TEST(Error, FlushesTheRequestersReceivesAndLeavesOtherQpsAlone) {
  auto [a, b] = connected();
  auto [other_a, other_b] = connect_siblings(a, b);
  a.receive(5);
  EXPECT_EQ(a.perform(a.request(IBV_WR_RDMA_WRITE, Region{})), IBV_WC_REM_ACCESS_ERR);
  EXPECT_THAT(a.received(), Flushes(5));
  EXPECT_EQ(a.events(), Events{});
  EXPECT_TRUE(delivers(other_a, other_b));
}

TEST(Reset, LetsAQpTakeAPeerInAnotherProcess) {
  auto [a, b] = connected();
  EXPECT_TRUE(delivers(a, b));
  EXPECT_TRUE(delivers(b, a));
  a.move_to(IBV_QPS_RESET);
  End c{{}, &shared_child(1)};
  introduce(a, c);
  bring_up(a, c);
  EXPECT_TRUE(delivers(a, c));
  EXPECT_TRUE(delivers(c, a));
}

using FirstMessageInRtr = ServiceTest;

TEST_P(FirstMessageInRtr, EstablishesAConnectionOnce) {
  auto [a, b] = unconnected(GetParam().options);
  b.advance_to(IBV_QPS_RTR);
  a.advance_to(IBV_QPS_RTS);
  EXPECT_EQ(b.events(), Events{});
  EXPECT_TRUE(delivers(a, b));
  EXPECT_TRUE(delivers(a, b));
  const Events expected = GetParam().is_datagram() ? Events{} : Events{IBV_EVENT_COMM_EST};
  EXPECT_EQ(b.events(expected.size()), expected);
  EXPECT_EQ(b.state(), IBV_QPS_RTR);
}

INSTANTIATE_TEST_SUITE_P(, FirstMessageInRtr, testing::Values(kRc, kUc, kUd, kXrc), RowName{});

TEST(FirstWriteInRtr, EstablishesAConnection) {
  auto [a, b] = unconnected();
  b.advance_to(IBV_QPS_RTR);
  a.advance_to(IBV_QPS_RTS);
  EXPECT_EQ(a.perform(a.request(IBV_WR_RDMA_WRITE)), IBV_WC_SUCCESS);
  EXPECT_EQ(b.events(1), Events{IBV_EVENT_COMM_EST});
}

bool reaches_migration_state(const End& end, ibv_mig_state state) {
  return eventually([&] { return end.query().path_mig_state == state; });
}

void arm_alternate_paths(const End& a, const End& b) {
  for (const End* end : {&a, &b}) {
    ibv_qp_attr attributes = end->path;
    attributes.alt_timeout = 17;
    attributes.path_mig_state = IBV_MIG_REARM;
    must(end->modify(attributes, IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE));
  }
  EXPECT_TRUE(delivers(a, b));  // An adapter learns of the other end's state from its packets.
  EXPECT_TRUE(delivers(b, a));
  EXPECT_TRUE(reaches_migration_state(a, IBV_MIG_ARMED));
  EXPECT_TRUE(reaches_migration_state(b, IBV_MIG_ARMED));
}

TEST(PathMigration, OnRequestIsFollowedByThePeerAndCanBeRepeated) {
  auto [a, b] = connected();
  ASSERT_NE(query_device(a.node().context.get()).device_cap_flags & IBV_DEVICE_AUTO_PATH_MIG, 0U);
  for (int round = 0; round < 2; ++round) {
    arm_alternate_paths(a, b);
    must(a.modify({.path_mig_state = IBV_MIG_MIGRATED}, IBV_QP_PATH_MIG_STATE));
    EXPECT_TRUE(delivers(a, b));
    for (const End* end : {&a, &b}) {
      EXPECT_EQ(end->events(1), Events{IBV_EVENT_PATH_MIG});
      EXPECT_TRUE(reaches_migration_state(*end, IBV_MIG_MIGRATED));
      EXPECT_EQ(end->query().timeout, 17);
    }
    EXPECT_TRUE(delivers(b, a));
  }
}

TEST(PathMigration, IsNotArmedByOneEndAlone) {
  auto [a, b] = connected();
  a.path.path_mig_state = IBV_MIG_REARM;
  must(a.modify(a.path, IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE));
  EXPECT_TRUE(delivers(a, b));
  EXPECT_EQ(a.query().path_mig_state, IBV_MIG_REARM);
}

}  // namespace
}  // namespace verbena::test
