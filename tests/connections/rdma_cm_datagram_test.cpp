// UD on the RDMA CM: looking up a service, and multicast.
#include "connections/rdma_cm_side.hpp"
#include "support/wire.hpp"

namespace verbena::test {
namespace {

class Datagrams : public testing::Test {
 protected:
  static void send(Side& from, rdma_ud_param to, std::uint64_t number) {
    const auto handle = own(ibv_create_ah(from.id->pd, &to.ah_attr));
    EXPECT_EQ(Traffic::send(from.id->qp, number, {handle.get(), to.qp_num, to.qkey}), IBV_WC_SUCCESS);
  }
  static void prepare(Side& side) {
    side.id = side.new_id();
    must(rdma_bind_addr(side.id.get(), Address{"127.0.0.1"}));
    side.create_qp();
  }
  rdma_ud_param join(Side& side, std::uint32_t flags) {
    rdma_cm_join_mc_attr_ex how{RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS, flags, group};
    must(rdma_join_multicast_ex(side.id.get(), &how, &side));
    const rdma_ud_param joined = side.expect(RDMA_CM_EVENT_MULTICAST_JOIN).param.ud;
    EXPECT_EQ(joined.private_data, &side);
    return joined;
  }
  static bool has_received(Side& side) {
    ibv_wc completion{};
    return ibv_poll_cq(side.id->recv_cq, 1, &completion) != 0;
  }

  Side server{RDMA_PS_UDP};
  Side client{RDMA_PS_UDP};
  Address group{"239.1.2.3"};
};

TEST_F(Datagrams, ReachTheQpThatALookupNames) {
  const std::vector<std::uint8_t> question = pattern(180);
  const std::vector<std::uint8_t> answer = pattern(136);
  client.connect({"127.0.0.1", server.listen()}, carrying(question));
  EXPECT_EQ(server.take_request().private_data, question);
  server.accept(carrying(answer));
  const SeenEvent established = client.expect(RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_EQ(established.private_data, answer);
  EXPECT_EQ(established.param.ud.qkey, RDMA_UDP_QKEY);
  send(client, established.param.ud, 21);
  EXPECT_EQ(server.receive(), 21);
  EXPECT_FALSE(server.has_event());
}

TEST_F(Datagrams, AreUnreachableWithoutAListenerOrItsConsentOrRoomInItsBacklog) {
  const Address address{"127.0.0.1", server.listen("127.0.0.1", 1)};
  client.connect(address);
  Side surplus{RDMA_PS_UDP};
  surplus.connect(address);
  surplus.expect(RDMA_CM_EVENT_UNREACHABLE, 2);
  server.take_request();
  must(rdma_reject(server.id.get(), pattern(136).data(), 136));
  EXPECT_EQ(client.expect(RDMA_CM_EVENT_UNREACHABLE, 2).private_data, pattern(136));
  server.listener.reset();
  client.forget_id();
  client.connect(address);
  client.expect(RDMA_CM_EVENT_UNREACHABLE, 1);
}

TEST_F(Datagrams, ToAGroupReachFullMembersUntilTheyLeave) {
  if (is_on_wire() && !has_own_namespace()) GTEST_SKIP() << "IP multicast is sent only in a namespace";
  Side staying{RDMA_PS_UDP};
  for (Side* side : {&server, &client, &staying}) prepare(*side);
  join(server, RDMA_MC_JOIN_FLAG_FULLMEMBER);
  join(staying, RDMA_MC_JOIN_FLAG_FULLMEMBER);
  const rdma_ud_param everyone = join(client, RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER);
  EXPECT_EQ(everyone.qp_num, 0xff'ffff);
  send(client, everyone, 1);
  EXPECT_EQ(server.receive(), 1);
  EXPECT_EQ(staying.receive(), 1);
  must(rdma_leave_multicast(server.id.get(), group));
  send(client, everyone, 2);
  EXPECT_EQ(staying.receive(), 2);
  EXPECT_FALSE(has_received(server));
  EXPECT_FALSE(has_received(client));
  EXPECT_EQ(errno_of(rdma_leave_multicast(server.id.get(), group)), EADDRNOTAVAIL);
}

TEST_F(Datagrams, NeedADeviceAndAnIpv4Group) {
  EXPECT_EQ(errno_of(rdma_join_multicast(client.new_id().get(), group, nullptr)), EINVAL);
  prepare(client);
  EXPECT_EQ(errno_of(rdma_join_multicast(client.id.get(), Address{"127.0.0.1"}, nullptr)), EINVAL);
  EXPECT_EQ(errno_of(rdma_join_multicast(client.id.get(), Address{"ff0e::1"}, nullptr)), 524);
  must(rdma_join_multicast(client.id.get(), group, nullptr));
  must(rdma_leave_multicast(client.id.get(), group));
  EXPECT_FALSE(client.has_event());
}

}  // namespace
}  // namespace verbena::test
