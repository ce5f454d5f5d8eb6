// --limits and --like: the device reports each limit and keeps to it.
#include <fcntl.h>

#include "tools/own_fabric.hpp"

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

TEST(Limits, OnCountsAreKept) {
  OwnFabric fabric{
      {"VERBENA_LIMITS=max_qp=1,max_cq=2,max_pd=1,max_mr=1,max_mw=1,max_srq=1,max_ah=1,num_comp_vectors=2"}};
  End{{}, &fabric.first}.run([](Node& node) {
    ibv_context* context = node.context.get();
    ibv_srq_init_attr srq{.attr = {1, 1}};
    ibv_ah_attr address = own_address(context);
    node.keep(ibv_create_srq(node.pd.get(), &srq));
    node.keep(ibv_create_ah(node.pd.get(), &address));
    node.keep(ibv_alloc_mw(node.pd.get(), IBV_MW_TYPE_1));
    EXPECT_THAT((std::array{refusal_of_qp(node, {1, 1}), refusal_of_srq(node, 1, 1), refusal(ibv_alloc_pd(context)),
                            refusal(ibv_create_cq(context, 1, nullptr, nullptr, 0)),
                            refusal(ibv_reg_mr(node.pd.get(), node.region(), 8, 0)),
                            refusal(ibv_alloc_mw(node.pd.get(), IBV_MW_TYPE_1)),
                            refusal(ibv_create_ah(node.pd.get(), &address))}),
                testing::Each(ENOMEM));
    EXPECT_EQ(context->num_comp_vectors, 2);
  });
}

TEST(Limits, OnMessagesRegionsAndReadsAreKept) {
  const std::vector<std::string> narrow{
      "VERBENA_LIMITS=max_msg_sz=100,max_mr_size=0x8000,max_sge_rd=1,max_qp_rd_atom=2,max_qp_init_rd_atom=3"};
  OwnFabric fabric{narrow};
  auto [a, b] = unconnected({}, &fabric.second, &fabric.first);
  a.advance_to(IBV_QPS_INIT);
  a.path.qp_state = IBV_QPS_RTR;
  a.path.max_dest_rd_atomic = a.path.max_rd_atomic = 3;
  EXPECT_EQ(a.modify(a.path, required_attributes(IBV_QPT_RC, IBV_QPS_RTR)), EINVAL);
  a.path.max_dest_rd_atomic = 2;
  bring_up(a, b);
  a.run([](Node& node) { EXPECT_EQ(refusal(ibv_reg_mr(node.pd.get(), node.region(), 0x8001, 0)), EINVAL); });
  Request read = a.request(IBV_WR_RDMA_READ);
  read.sges = {a.sge(0, 4), a.sge(8, 4)};
  EXPECT_EQ(a.try_post(read), EINVAL);
  EXPECT_EQ(a.perform(a.request(IBV_WR_RDMA_WRITE, 100)), IBV_WC_SUCCESS);
  EXPECT_EQ(a.perform(a.request(IBV_WR_RDMA_WRITE, 101)), IBV_WC_LOC_LEN_ERR);
}

TEST(Limits, OnMulticastAreKept) {
  OwnFabric fabric{{"VERBENA_LIMITS=max_mcast_grp=2,max_mcast_qp_attach=2,max_total_mcast_qp_attach=3"}};
  const End first{kUd.options, &fabric.first}, second = first.sibling(), third = first.sibling();
  const auto change = [](const End& end, std::uint8_t group, bool attaches = true) {
    return end.run([qp = end.qp, group, attaches](Node&) {
      const ibv_gid gid{.raw = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 239, 7, 7, group}};
      return attaches ? ibv_attach_mcast(qp, &gid, 0) : ibv_detach_mcast(qp, &gid, 0);
    });
  };
  EXPECT_THAT((std::array{change(first, 1), change(second, 1), change(third, 1)}), testing::ElementsAre(0, 0, ENOMEM));
  EXPECT_THAT((std::array{change(first, 2), change(second, 2), change(first, 3)}),
              testing::ElementsAre(0, ENOMEM, ENOMEM));
  EXPECT_THAT((std::array{change(first, 1, false), change(second, 1, false), change(first, 2, false)}),
              testing::Each(0));
}

TEST(Like, AnE810RefusesWhatItsListingLacks) {
  OwnFabric fabric{{"VERBENA_LIKE=e810"}};
  auto [a, b] = unconnected({}, &fabric.second, &fabric.first);
  a.run([](Node& node) {
    EXPECT_EQ(refusal_of_qp(node, {4063, 4063, 13, 13}), 0);
    EXPECT_EQ(refusal_of_qp(node, {4064}), EINVAL);
    EXPECT_EQ(refusal_of_qp(node, {1, 1, 14}), EINVAL);
    EXPECT_EQ(refusal(ibv_alloc_mw(node.pd.get(), IBV_MW_TYPE_1)), 0);
    EXPECT_THAT((std::array{refusal_of_srq(node, 1, 1), refusal(open_xrcd(node.context.get(), 0, O_CREAT)),
                            refusal(ibv_alloc_mw(node.pd.get(), IBV_MW_TYPE_2)),
                            refusal(ibv_reg_mr(node.pd.get(), node.region(), 8, IBV_ACCESS_ON_DEMAND))}),
                testing::Each(EOPNOTSUPP));
  });
  a.advance_to(IBV_QPS_INIT);
  const int to_rtr = required_attributes(IBV_QPT_RC, IBV_QPS_RTR);
  a.path.qp_state = IBV_QPS_RTR;
  a.path.path_mtu = IBV_MTU_2048;
  EXPECT_EQ(a.modify(a.path, to_rtr), EINVAL);
  a.path.path_mtu = IBV_MTU_1024;
  a.path.alt_ah_attr = a.path.ah_attr;
  a.path.alt_port_num = kPort;
  EXPECT_EQ(a.modify(a.path, to_rtr | IBV_QP_ALT_PATH), EINVAL);
  EXPECT_EQ(a.modify(a.path, to_rtr), 0);
}

TEST(Like, SoftRoceAndAConnectXDifferInPagingTimeStampsAndResizing) {
  OwnFabric fabric{{"VERBENA_LIKE=rxe"}, {"VERBENA_LIKE=connectx6"}};
  const auto answers = [](Node& node) {
    ibv_cq_init_attr_ex stamped{.cqe = 1, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP};
    ibv_srq_attr larger{.max_wr = 100};
    return std::array{refusal(ibv_reg_mr(node.pd.get(), nullptr, SIZE_MAX, IBV_ACCESS_ON_DEMAND)),
                      refusal(ibv_create_cq_ex(node.context.get(), &stamped)),
                      ibv_modify_srq(node.srq.get(), &larger, IBV_SRQ_MAX_WR)};
  };
  EXPECT_THAT((End{kRcSrq.options, &fabric.first}.run(answers)), testing::ElementsAre(EINVAL, EOPNOTSUPP, 0));
  EXPECT_THAT((End{kRcSrq.options, &fabric.second}.run(answers)), testing::ElementsAre(0, 0, EINVAL));
}

}  // namespace
}  // namespace verbena::test
