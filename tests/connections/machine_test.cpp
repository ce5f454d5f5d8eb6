// What the state machine does beyond single transitions.
#include "connections/two_hosts.hpp"

namespace verbena::test {
namespace {

using namespace std::chrono_literals;
using cm::State;

class Machine : public testing::Test, public TwoHosts {
 protected:
  static ibv_qp_attr attributes(SimulatedHost& host, cm::Handle id, ibv_qp_state state) {
    return host->qp_attributes(id, state)->values;
  }

  // The answer to a REQ that `spoil` has changed on its way.
  std::string answer_to(void (*spoil)(wire::Req&)) {
    active = client->create();
    client_sends(req());
    std::vector<cm::Datagram> sent = client.take_datagrams();
    spoil(std::get<wire::Req>(sent.at(0).packet.message));
    deliver(sent, server);
    EXPECT_TRUE(heard.empty());
    return names_of(server.take_datagrams());
  }
};

TEST_F(Machine, BothEndsGetMatchingQpAttributes) {
  ib_cm::Req request = req();
  request.mtu = IBV_MTU_1024;
  request.retry_count = 3;
  request.rnr_retry_count = 4;
  request.primary.ack_timeout = 12;
  request.primary.traffic_class = 0x60;
  connect(request, {.qp_number = kServerQp, .rnr_retry_count = 5});
  const ibv_qp_attr client_rtr = attributes(client, active, IBV_QPS_RTR);
  const ibv_qp_attr client_rts = attributes(client, active, IBV_QPS_RTS);
  const ibv_qp_attr server_rtr = attributes(server, passive, IBV_QPS_RTR);
  const ibv_qp_attr server_rts = attributes(server, passive, IBV_QPS_RTS);
  EXPECT_EQ(client_rtr.dest_qp_num, kServerQp);
  EXPECT_EQ(server_rtr.dest_qp_num, kClientQp);
  EXPECT_EQ(client_rtr.rq_psn, server_rts.sq_psn);
  EXPECT_EQ(server_rtr.rq_psn, client_rts.sq_psn);
  EXPECT_NE(client_rtr.rq_psn, server_rtr.rq_psn);
  EXPECT_EQ(server_rtr.path_mtu, IBV_MTU_1024);
  EXPECT_EQ(cm::address_of(server_rtr.ah_attr.grh.dgid), SimulatedHost::address(1));
  EXPECT_EQ(server_rtr.ah_attr.grh.traffic_class, 0x60);
  EXPECT_EQ(server_rts.timeout, 12);
  EXPECT_EQ(server_rts.retry_cnt, 3);
  EXPECT_EQ(client_rts.retry_cnt, 3);
  EXPECT_EQ(server_rts.rnr_retry, 4);
  EXPECT_EQ(client_rts.rnr_retry, 5);
}

TEST_F(Machine, TrimsResponderResourcesToTheDeviceAndTheRequest) {
  ib_cm::Req request = req();
  request.responder_resources = 3;
  client_sends(request);
  std::vector<cm::Datagram> sent = client.take_datagrams();
  std::get<wire::Req>(sent.at(0).packet.message).initiator_depth = 200;
  deliver(sent, server);
  EXPECT_EQ(only_event<ib_cm::Req>().responder_resources, 200);
  EXPECT_EQ(attributes(server, passive, IBV_QPS_RTR).max_dest_rd_atomic, SimulatedHost::kMaxDepth);
  to_client(ib_cm::Rep{.qp_number = kServerQp});
  EXPECT_EQ(attributes(client, active, IBV_QPS_RTS).max_rd_atomic, SimulatedHost::kMaxDepth);
  EXPECT_EQ(attributes(client, active, IBV_QPS_RTR).max_dest_rd_atomic, 3);
  EXPECT_EQ(attributes(server, passive, IBV_QPS_RTS).max_rd_atomic, 3);
}

TEST_F(Machine, GrantsReadsOnlyWithResponderResources) {
  ib_cm::Req request = req();
  request.initiator_depth = 1;
  connect(request);
  EXPECT_EQ(attributes(client, active, IBV_QPS_INIT).qp_access_flags, IBV_ACCESS_REMOTE_WRITE);
  EXPECT_EQ(attributes(server, passive, IBV_QPS_INIT).qp_access_flags,
            IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC);
}

TEST_F(Machine, RefusesAReqThatCannotWork) {
  EXPECT_EQ(answer_to([](wire::Req& r) { r.qp_number.set(0); }), "REJ 9");
  EXPECT_EQ(answer_to([](wire::Req& r) { r.transport.set(2); }), "REJ 9");
  EXPECT_EQ(answer_to([](wire::Req& r) { r.transport.set(wire::kTransportExtended); }), "REJ 9");
  EXPECT_EQ(answer_to([](wire::Req& r) { r.mtu.set(6); }), "REJ 26");
  EXPECT_EQ(answer_to([](wire::Req& r) { r.pkey.set(0x8001); }), "REJ 12");
  EXPECT_EQ(answer_to([](wire::Req& r) { r.primary.ends.remote_gid[15] = 99; }), "REJ 12");
  EXPECT_EQ(answer_to([](wire::Req& r) { r.primary.ends.local_gid = IpAddress::ipv6_loopback().bytes; }), "REJ 12");
  EXPECT_EQ(answer_to([](wire::Req& r) { r.alternate.ends.local_lid.set(1); }), "REJ 18");
  EXPECT_EQ(answer_to([](wire::Req& r) { r.service_id.set(1); }), "REJ 8");
}

TEST_F(Machine, WaitsAsLongAsTheMessagesSay) {
  to_server(req());
  EXPECT_EQ(expire(client), 4096ms + 512ms);
  client.take_datagrams();
  to_client(ib_cm::Mra{.service_timeout = 22});
  EXPECT_EQ(expire(client), 16384ms + 512ms);
  EXPECT_EQ(expire(client), 16384ms + 512ms);
  client.take_datagrams();
  to_client(ib_cm::Rep{.qp_number = kServerQp});
  EXPECT_EQ(expire(server), 4096ms);
  to_server(ib_cm::Rtu{});
  EXPECT_FALSE(client->deadline() || server->deadline());
  to_server(ib_cm::Dreq{});
  to_client(ib_cm::Drep{});
  EXPECT_EQ(expire(client), 512ms);
  only_event<ib_cm::TimewaitExit>();
  EXPECT_EQ(client->state(active), State::idle);
}

TEST_F(Machine, SendsADeferredMraOnlyWhenAskedAgain) {
  const auto request = to_server(req());
  server_sends(ib_cm::Mra{.deferred = true});
  EXPECT_EQ(names_of(server.take_datagrams()), "");
  deliver(request, server);
  EXPECT_EQ(names_of(server.take_datagrams()), "MRA");
}

TEST_F(Machine, FindsTheRequestOfAClientThatGaveUpByItsGuid) {
  to_server(req());
  client->destroy(active, now);
  carry(client, server);
  EXPECT_EQ(only_event<ib_cm::Rej>().reason, ib_cm::RejectReason::timeout);
  EXPECT_EQ(server->state(passive), State::idle);
}

TEST_F(Machine, EndsAStaleConnectionWhenItsQpIsOfferedInAReq) {
  connect(req());
  const cm::Handle stale = passive;
  SimulatedHost restarted{1, 99};
  const cm::Handle again = restarted->create();
  must(restarted->send(again, req(), now));
  carry(restarted, server);
  EXPECT_EQ(server->state(stale), State::dreq_sent);
  EXPECT_EQ(names_of(carry(server, restarted)), "DREQ, REJ 10");
  EXPECT_EQ(restarted->state(again), State::timewait);
  EXPECT_EQ(names_of(carry(restarted, server)), "DREP");
  EXPECT_EQ(server->state(stale), State::timewait);
}

TEST_F(Machine, EndsAStaleConnectionWhenItsQpIsOfferedInARep) {
  connect(req());
  const cm::Handle stale = std::exchange(active, client->create());
  ib_cm::Req second = req();
  second.qp_number = kClientQp + 1;
  to_server(second);
  to_client(ib_cm::Rep{.qp_number = kServerQp});
  EXPECT_EQ(client->state(stale), State::dreq_sent);
  EXPECT_EQ(names_of(carry(client, server)), "DREQ, REJ 10");
  EXPECT_EQ(server->state(passive), State::timewait);
}

TEST_F(Machine, SettlesCrossingDreqs) {
  connect(req());
  client_sends(ib_cm::Dreq{});
  to_client(ib_cm::Dreq{});
  carry(client, server);
  EXPECT_FALSE(client->deadline() || server->deadline());
  to_server(ib_cm::Drep{});
  EXPECT_EQ(client->state(active), State::timewait);
  EXPECT_EQ(server->state(passive), State::timewait);
}

TEST_F(Machine, DropsADreqForAnotherQp) {
  connect(req());
  client_sends(ib_cm::Dreq{});
  std::vector<cm::Datagram> sent = client.take_datagrams();
  std::get<wire::Dreq>(sent.at(0).packet.message).remote_qp_number.set(kServerQp + 1);
  deliver(sent, server);
  EXPECT_EQ(server->state(passive), State::established);
}

TEST_F(Machine, DisconnectsAPeerThatMissedTheRejOfADestroyedId) {
  to_server(req());
  to_client(ib_cm::Rep{.qp_number = kServerQp});
  server->destroy(passive, now);
  EXPECT_EQ(names_of(server.take_datagrams()), "REJ 28");
  to_server(ib_cm::Rtu{});
  expire(server);
  carry(server, client);
  only_event<ib_cm::Dreq>();
  to_server(ib_cm::Drep{});
  EXPECT_FALSE(server->deadline());
}

TEST_F(Machine, KeepsADreqThatComesBeforeItsRtuIsSent) {
  to_server(req());
  to_client(ib_cm::Rep{.qp_number = kServerQp});
  must(server->establish(passive));
  to_client(ib_cm::Dreq{});
  EXPECT_TRUE(heard.empty());
  client_sends(ib_cm::Rtu{});
  heard = client.take_events();
  only_event<ib_cm::Dreq>();
  EXPECT_EQ(client->state(active), State::dreq_received);
}

TEST_F(Machine, IsEstablishedByDataBeforeTheRtu) {
  to_server(req());
  EXPECT_EQ(server->establish(passive).error().code(), EINVAL);
  to_client(ib_cm::Rep{.qp_number = kServerQp});
  must(server->establish(passive));
  heard = server.take_events();
  only_event<ib_cm::Established>();
  to_server(ib_cm::Rtu{});
  EXPECT_TRUE(heard.empty());
  EXPECT_EQ(server->establish(passive).error().code(), EISCONN);
}

TEST_F(Machine, CarriesTheQpOfAnXrcTargetInTheEecFieldAndLetsItOutliveItsId) {
  ib_cm::Req request = req();
  request.qp_type = IBV_QPT_XRC_SEND;
  to_server(request);
  EXPECT_EQ(only_event<ib_cm::Req>().qp_type, IBV_QPT_XRC_RECV);
  const auto sent = to_client(ib_cm::Rep{.qp_number = kServerQp});
  EXPECT_EQ(std::get<wire::Rep>(sent.at(0).packet.message).eec_number.get(), kServerQp);
  EXPECT_EQ(only_event<ib_cm::Rep>().qp_number, kServerQp);
  to_server(ib_cm::Rtu{});
  server->destroy(passive, now);
  EXPECT_EQ(names_of(server.take_datagrams()), "");
}

TEST_F(Machine, ForgetsAnAlternatePathThatTheRepRefuses) {
  ib_cm::Req request = req();
  request.alternate = client.path_to(server, 1);
  connect(request, {.qp_number = kServerQp, .accepts_alternate = false});
  EXPECT_EQ(client->qp_attributes(active, IBV_QPS_RTR)->mask & IBV_QP_ALT_PATH, 0);
  EXPECT_FALSE(client->migrate(active));
  EXPECT_FALSE(server->migrate(passive));
}

TEST_F(Machine, AnswersARepeatedLapAgainAndIgnoresAnOlderOne) {
  connect(req());
  const auto first = to_server(ib_cm::Lap{client.path_to(server)});
  to_client(ib_cm::Apr{.status = ib_cm::AprStatus::same_as_primary});
  EXPECT_FALSE(client->alternate_path_attributes(active));
  const auto second = to_server(ib_cm::Lap{client.path_to(server, 1)});
  to_client(ib_cm::Apr{});
  deliver(second, server);
  EXPECT_EQ(names_of(server.take_datagrams()), "APR 0");
  deliver(first, server);
  EXPECT_TRUE(heard.empty());
  must(client->migrate(active));
  EXPECT_EQ(to_server(ib_cm::Dreq{}).at(0).destination, SimulatedHost::address(2, 1));
}

TEST_F(Machine, RefusesALapToAnAddressThatIsNotItsOwn) {
  connect(req());
  to_server(ib_cm::Lap{client.path_to(SimulatedHost{3})});
  EXPECT_TRUE(heard.empty());
  carry(server, client);
  EXPECT_EQ(only_event<ib_cm::Apr>().status, ib_cm::AprStatus::invalid_gid);
}

TEST_F(Machine, ConnectsPeersWhicheverComesFirst) {
  for (const bool lesser_first : {true, false}) {
    SimulatedHost lesser{3};
    SimulatedHost greater{4};
    SimulatedHost& first = lesser_first ? lesser : greater;
    SimulatedHost& second = lesser_first ? greater : lesser;
    const cm::Handle id = lesser->create();
    ASSERT_EQ(greater->create(), id);
    must(first->send_peer_to_peer(id, {kService, first.path_to(second), {}, 1}, SimulatedHost::takes_all, now));
    const auto early = carry(first, second);
    EXPECT_EQ(names_of(carry(second, first)), "REJ 8");
    must(second->send_peer_to_peer(id, {kService, second.path_to(first), {}, 1}, SimulatedHost::takes_all, now));
    const auto late = carry(second, first);
    carry(first, second);
    ASSERT_EQ(lesser->state(id), State::req_received);
    must(lesser->send(id, ib_cm::Rep{.qp_number = 1}, now));
    carry(lesser, greater);
    deliver(lesser_first ? early : late, greater);
    EXPECT_EQ(names_of(greater.take_datagrams()), "");
    EXPECT_EQ(greater->state(id), State::rep_received);
  }
}

TEST(NumberSource, GivesIdsOfItsSlotThatDoNotRepeatOrCount) {
  cm::NumberSource numbers{0x2a5, 7};
  std::vector<bool> seen(std::size_t{1} << cm::NumberSource::kIdBits);
  int successors = 0;
  for (std::uint32_t count = 0, last = 0; count < 200'000; ++count) {
    const std::uint32_t id = numbers.next_id();
    ASSERT_EQ(id >> cm::NumberSource::kIdBits, 0x2a5);
    ASSERT_FALSE(seen[id % seen.size()]);
    seen[id % seen.size()] = true;
    successors += std::exchange(last, id) + 1 == id;
  }
  EXPECT_LT(successors, 5);
  EXPECT_NE(cm::NumberSource(1, 1).next_id(), cm::NumberSource(1, 2).next_id());
}

}  // namespace
}  // namespace verbena::test
