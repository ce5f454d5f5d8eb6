// `verbena fault` and --fault fail=, as a program sees them through the verbs.
#include "support/wire.hpp"
#include "tools/own_fabric.hpp"

namespace verbena::test {
namespace {

ibv_port_state port_state_at(const End& end) {
  return end.run([](Node& node) { return query_port(node.context.get()).state; });
}

std::string number_of(const End& end) { return std::to_string(end.card.qp_num); }

Pair impatient_pair(OwnFabric& fabric) {
  Pair pair = unconnected({}, &fabric.second, &fabric.first);
  pair.a.path.timeout = pair.b.path.timeout = 14;
  pair.a.path.retry_cnt = pair.b.path.retry_cnt = 3;
  bring_up(pair.a, pair.b);
  return pair;
}

TEST(PortDown, HoldsTrafficUntilThePortIsUp) {
  OwnFabric fabric;
  auto [a, b] = fabric.connect();
  ASSERT_EQ(a.perform(a.request(IBV_WR_RDMA_WRITE, 0)), IBV_WC_SUCCESS);
  fabric.fault("port-down");
  for (const End* end : {&a, &b}) {
    EXPECT_EQ(end->events(1), Events{IBV_EVENT_PORT_ERR});
    EXPECT_EQ(port_state_at(*end), IBV_PORT_DOWN);
  }
  a.post(a.request(IBV_WR_RDMA_WRITE));
  EXPECT_TRUE(a.is_idle());
  EXPECT_TRUE(b.is_untouched());

  fabric.fault("port-up");
  EXPECT_THAT(a.sent(), Completes(kRequestId));
  EXPECT_EQ(a.events(1), Events{IBV_EVENT_PORT_ACTIVE});
  EXPECT_EQ(port_state_at(a), IBV_PORT_ACTIVE);
}

TEST(PortDown, UsesUpRetriesAndHoldsForNewcomers) {
  OwnFabric fabric;
  auto [a, b] = impatient_pair(fabric);
  fabric.fault("port-down");
  EXPECT_EQ(a.perform(a.request(IBV_WR_RDMA_WRITE)), IBV_WC_RETRY_EXC_ERR);
  Child newcomer{fabric.in_fabric()};
  EXPECT_EQ(port_state_at(End{{}, &newcomer}), IBV_PORT_DOWN);
}

TEST(PortDown, LosesDatagrams) {
  OwnFabric fabric;
  auto [a, b] = fabric.connect({.type = IBV_QPT_UD});
  ASSERT_TRUE(delivers(a, b));
  fabric.fault("port-down");
  b.receive(1);
  EXPECT_EQ(a.perform(a.request(IBV_WR_SEND, 8)), IBV_WC_SUCCESS);
  fabric.fault("port-up");
  EXPECT_EQ(a.perform(a.request(IBV_WR_SEND, 16)), IBV_WC_SUCCESS);
  EXPECT_EQ(b.received().byte_len, kGrhSize + 16);
}

TEST(PortDown, OfOneDeviceLeavesTheOtherAlone) {
  const std::vector<std::string> two{"VERBENA_DEVICES=2"};
  OwnFabric fabric{two, two};
  Child on_second_device{fabric.in_fabric({two[0], "TEST_DEVICE=verbena1"})};
  auto [a, b] = fabric.connect();
  auto [c, d] = unconnected({}, &on_second_device, &fabric.first);
  c.path.timeout = 14;
  c.path.retry_cnt = 3;
  bring_up(c, d);
  ASSERT_TRUE(delivers(d, c));
  fabric.fault("port-down --device verbena1");
  EXPECT_EQ(d.events(1), Events{IBV_EVENT_PORT_ERR});
  EXPECT_EQ(c.perform(c.request(IBV_WR_RDMA_WRITE)), IBV_WC_RETRY_EXC_ERR);
  EXPECT_TRUE(delivers(a, b));
  EXPECT_EQ(a.events(), Events{});
}

TEST(Removal, FlushesAllAndRefusesAllButDestruction) {
  OwnFabric fabric;
  auto [a, b] = fabric.connect();
  b.receive();
  fabric.fault("remove-device");
  EXPECT_EQ(b.events(1), Events{IBV_EVENT_DEVICE_FATAL});
  EXPECT_THAT(b.received(), Flushes(kReceiveId));
  EXPECT_EQ(a.perform(a.request(IBV_WR_SEND)), IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(a.modify({.qp_state = IBV_QPS_RESET}, IBV_QP_STATE), EIO);
  a.run([](Node& node) {
    EXPECT_EQ(refusal(ibv_alloc_pd(node.context.get())), EIO);
    EXPECT_EQ(ibv_resize_cq(node.send_cq.get(), 100), EIO);
    EXPECT_EQ(ibv_rereg_mr(node.mr.get(), IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, 0) != 0 ? errno : 0, EIO);
    ibv_async_event event{};
    must(ibv_get_async_event(node.context.get(), &event));
    EXPECT_EQ(ibv_get_async_event(node.context.get(), &event) == -1 ? errno : 0, EIO) << "it must not wait for ever";
    EXPECT_EQ(refusal(ibv_open_device(node.context->device)), ENODEV);
    int count = -1;
    ibv_free_device_list(must(ibv_get_device_list(&count)));
    EXPECT_EQ(count, 0);
  });
  a.destroy_qp();
}

TEST(QpError, FailsThatQpAlone) {
  OwnFabric fabric;
  auto [a, b] = fabric.connect();
  auto [c, d] = connect_siblings(a, b);
  b.receive();
  fabric.fault("qp-error " + number_of(b));
  EXPECT_EQ(b.events(1), Events{IBV_EVENT_QP_FATAL});
  EXPECT_THAT(b.received(), Flushes(kReceiveId));
  EXPECT_EQ(b.state(), IBV_QPS_ERR);
  EXPECT_TRUE(delivers(c, d));
}

TEST(PathCut, EndsAConnectionThatHasNoOtherPath) {
  OwnFabric fabric;
  auto [a, b] = impatient_pair(fabric);
  fabric.fault("path-cut " + number_of(b));
  EXPECT_EQ(a.perform(a.request(IBV_WR_RDMA_WRITE)), IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(b.perform(b.request(IBV_WR_RDMA_WRITE)), IBV_WC_RETRY_EXC_ERR);
  EXPECT_TRUE(a.is_untouched());
  EXPECT_TRUE(b.is_untouched());
}

TEST(PathCut, AtEitherEndMakesBothMigrate) {
  OwnFabric fabric;
  auto [a, b] = impatient_pair(fabric);
  for (const End* cut : {&a, &b, &b}) {
    for (const End* end : {&a, &b}) {
      ibv_qp_attr attributes = end->path;
      attributes.alt_timeout = 14;
      attributes.path_mig_state = IBV_MIG_REARM;
      must(end->modify(attributes, IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE));
    }
    ASSERT_TRUE(delivers(a, b));
    fabric.fault("path-cut " + number_of(*cut));
    EXPECT_TRUE(delivers(a, b));
    for (const End* end : {&a, &b}) EXPECT_EQ(end->events(1), Events{IBV_EVENT_PATH_MIG});
    EXPECT_TRUE(delivers(b, a));
  }
}

TEST(FailedRequest, IsTheNthOfTheProcessAndReachesNobody) {
  OwnFabric fabric{{"VERBENA_FAULT=fail=3:REM_OP_ERR"}};
  auto [a, b] = fabric.connect();
  auto [c, d] = connect_siblings(a, b);
  EXPECT_EQ(a.perform(a.request(IBV_WR_RDMA_WRITE, 0)), IBV_WC_SUCCESS);
  c.post(c.request(IBV_WR_RDMA_WRITE, 0, 2));
  c.post(c.request(IBV_WR_RDMA_WRITE, 8, 3));
  c.post(c.request(IBV_WR_RDMA_WRITE, 8, 4));
  EXPECT_THAT(c.sent(), Completes(2));
  EXPECT_THAT(c.sent(), Completes(3, IBV_WC_REM_OP_ERR));
  EXPECT_THAT(c.sent(), Flushes(4));
  EXPECT_TRUE(b.is_untouched());
  EXPECT_TRUE(delivers(a, b));
}

// The numbers of the datagrams that arrive out of 40.
std::vector<std::uint32_t> survivors(const std::string& fault) {
  OwnFabric fabric{{"VERBENA_FAULT=" + fault}, {"VERBENA_TRANSPORT=roce"}};
  auto [a, b] = fabric.connect({.type = IBV_QPT_UD, .cap = {16, 64, 1, 1, 0}});
  for (int i = 0; i < 40; ++i) b.receive();
  for (std::size_t length = 0; length < 40; ++length) must(a.perform(a.request(IBV_WR_SEND, length)));
  b.query();  // Makes the receiver process the packets that have arrived.
  const std::string lengths = b.run([](Node& node) {
    std::string found;
    for (ibv_wc wc{}; ibv_poll_cq(node.recv_cq.get(), 1, &wc) == 1;) found += static_cast<char>(wc.byte_len - kGrhSize);
    return found;
  });
  return {lengths.begin(), lengths.end()};
}

TEST(Seed, ChoosesWhichPacketsSuffer) {
  if (!is_on_wire()) GTEST_SKIP() << "it needs a UDP port of its own";
  for (const std::string fault : {"loss=50%", "corrupt=0.5"}) {
    const std::vector<std::uint32_t> first = survivors(fault + ",seed=7");
    EXPECT_THAT(first.size(), testing::AllOf(testing::Gt(8U), testing::Lt(32U))) << fault;
    EXPECT_EQ(survivors(fault + ",seed=7"), first) << fault;
    EXPECT_NE(survivors(fault + ",seed=8"), first) << fault;
  }
}

}  // namespace
}  // namespace verbena::test
