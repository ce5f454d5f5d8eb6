// --limits: the device reports each limit and keeps to it.
#include "inside/own_fabric.hpp"

namespace verbena::test {
namespace {

int refusal_of_qp(Node& node, const ibv_qp_cap& cap) {
  ibv_qp_init_attr attributes{
      .send_cq = node.send_cq.get(), .recv_cq = node.recv_cq.get(), .cap = cap, .qp_type = IBV_QPT_RC};
  return refusal(ibv_create_qp(node.pd.get(), &attributes));
}

int refusal_of_srq(Node& node, std::uint32_t wr, std::uint32_t sge) {
  ibv_srq_init_attr attributes{.attr = {wr, sge}};
  return refusal(ibv_create_srq(node.pd.get(), &attributes));
}

TEST(Limits, OnQueuesAreReportedAndKept) {
  OwnFabric fabric{{"VERBENA_LIMITS=inline=64,sge=4,wr=100,cqe=200"}};
  End{{}, &fabric.first}.run([](Node& node) {
    const ibv_device_attr device = query_device(node.context.get());
    EXPECT_THAT((std::array{device.max_qp_wr, device.max_srq_wr, device.max_sge, device.max_srq_sge, device.max_cqe}),
                testing::ElementsAre(100, 100, 4, 4, 200));
    EXPECT_EQ(refusal_of_qp(node, {100, 100, 4, 4, 64}), 0);
    for (const ibv_qp_cap& cap : {ibv_qp_cap{101}, {1, 101}, {1, 1, 5}, {1, 1, 1, 5}, {1, 1, 1, 1, 65}}) {
      EXPECT_EQ(refusal_of_qp(node, cap), EINVAL);
    }
    EXPECT_EQ(refusal_of_srq(node, 100, 4), 0);
    EXPECT_EQ(refusal_of_srq(node, 101, 4), EINVAL);
    EXPECT_EQ(refusal_of_srq(node, 100, 5), EINVAL);
    EXPECT_EQ(ibv_resize_cq(node.send_cq.get(), 200), 0);
    EXPECT_EQ(ibv_resize_cq(node.send_cq.get(), 201), EINVAL);
    EXPECT_EQ(refusal(ibv_create_cq(node.context.get(), 201, nullptr, nullptr, 0)), EINVAL);
  });
}

TEST(Limits, OfNoInlineDataGrantNone) {
  OwnFabric fabric{{"VERBENA_LIMITS=inline=0"}};
  EXPECT_EQ((End{{.cap = {1, 1, 1, 1, 0}}, &fabric.first}.query().cap.max_inline_data), 0U);
}

TEST(Limits, OnTheMtuHoldForPathsAndDatagrams) {
  const std::vector<std::string> narrow{"VERBENA_LIMITS=mtu=512"};
  OwnFabric fabric{narrow, narrow};
  auto [a, b] = fabric.connect({.type = IBV_QPT_UD});
  const ibv_port_attr port = a.run([](Node& node) { return query_port(node.context.get()); });
  EXPECT_EQ(port.active_mtu, IBV_MTU_512);
  EXPECT_EQ(port.max_mtu, IBV_MTU_512);
  EXPECT_EQ(a.perform(a.request(IBV_WR_SEND, 512)), IBV_WC_SUCCESS);
  EXPECT_EQ(a.perform(a.request(IBV_WR_SEND, 513)), IBV_WC_LOC_LEN_ERR);

  auto [c, d] = unconnected({}, &fabric.second, &fabric.first);
  c.advance_to(IBV_QPS_INIT);
  c.path.qp_state = IBV_QPS_RTR;
  for (const auto& [mtu, outcome] : {std::pair{IBV_MTU_1024, EINVAL}, {IBV_MTU_512, 0}}) {
    c.path.path_mtu = mtu;
    EXPECT_EQ(c.modify(c.path, required_attributes(IBV_QPT_RC, IBV_QPS_RTR)), outcome);
  }
}

TEST(Limits, OnLockedMemoryCountWholePagesOfEveryRegion) {
  const std::size_t page = sysconf(_SC_PAGESIZE);
  OwnFabric fabric{{"VERBENA_LIMITS=locked=" + std::to_string(4 * page)}};
  fabric.first.run([page] {
    const auto context = open_device();
    const auto pd = own(ibv_alloc_pd(context.get()));
    const Pages memory{8 * page};
    auto first = own(ibv_reg_mr(pd.get(), memory.data() + page - 1, page + 2, 0));
    EXPECT_EQ(refusal(ibv_reg_mr(pd.get(), memory.data(), page + 1, 0)), ENOMEM);
    EXPECT_EQ(refusal(ibv_reg_mr(pd.get(), memory.data(), page, 0)), 0);
    EXPECT_EQ(refusal(ibv_reg_mr(pd.get(), memory.data(), 8 * page, IBV_ACCESS_ON_DEMAND)), 0);
    first.reset();
    EXPECT_EQ(refusal(ibv_reg_mr(pd.get(), memory.data(), 4 * page, 0)), 0);
  });
}

TEST(Limits, WithoutAtomicsRefuseThemAtBothEnds) {
  OwnFabric fabric{{"VERBENA_LIMITS=atomics=no"}};
  auto [a, b] = fabric.connect();
  a.run([](Node& node) {
    EXPECT_EQ(query_device(node.context.get()).atomic_cap, IBV_ATOMIC_NONE);
    ibv_qp_init_attr_ex attributes = node.qp_attributes();
    attributes.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    attributes.send_ops_flags = IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
    EXPECT_EQ(refusal(ibv_create_qp_ex(node.context.get(), &attributes)), EOPNOTSUPP);
  });
  EXPECT_EQ(a.try_post(a.request(IBV_WR_ATOMIC_CMP_AND_SWP)), EINVAL);
  EXPECT_EQ(b.perform(b.request(IBV_WR_ATOMIC_FETCH_AND_ADD)), IBV_WC_REM_INV_REQ_ERR);
  EXPECT_TRUE(a.is_untouched());
}

}  // namespace
}  // namespace verbena::test
