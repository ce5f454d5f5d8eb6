// What a host that is not the peer, or that lies, can get from the state machine.
#include "connections/two_hosts.hpp"

namespace verbena::test {
namespace {

using namespace std::chrono_literals;

class ThirdHost : public testing::Test, public TwoHosts {
 protected:
  static constexpr IpAddress kThirdHost = SimulatedHost::address(3);

  static std::vector<cm::Datagram> from_third_host(std::vector<cm::Datagram> datagrams) {
    for (cm::Datagram& datagram : datagrams) datagram.source = kThirdHost;
    return datagrams;
  }

  // A copy of the sender's next message, with the right ids, changes nothing. Then the message itself arrives.
  void expect_only_from_peer(SimulatedHost& from, SimulatedHost& to, cm::Handle id) {
    const std::vector<cm::Datagram> sent = from.take_datagrams();
    const cm::State before = to->state(id);
    deliver(from_third_host(sent), to);
    EXPECT_TRUE(heard.empty()) << names_of(sent);
    EXPECT_EQ(to->state(id), before) << names_of(sent);
    for (const cm::Datagram& answer : to.take_datagrams()) EXPECT_EQ(answer.destination, kThirdHost);
    deliver(sent, to);
    EXPECT_NE(to->state(id), before) << names_of(sent);
  }
};

TEST_F(ThirdHost, CannotSpeakForThePeerOfAConnection) {
  to_server(req());
  server_sends(ib_cm::Mra{.service_timeout = 20});
  expect_only_from_peer(server, client, active);
  server_sends(ib_cm::Rep{.qp_number = kServerQp});
  expect_only_from_peer(server, client, active);
  client_sends(ib_cm::Rtu{});
  expect_only_from_peer(client, server, passive);
  client_sends(ib_cm::Lap{client.path_to(server, 1)});
  expect_only_from_peer(client, server, passive);
  server_sends(ib_cm::Apr{});
  expect_only_from_peer(server, client, active);
  client_sends(ib_cm::Dreq{});
  expect_only_from_peer(client, server, passive);
  server_sends(ib_cm::Drep{});
  expect_only_from_peer(server, client, active);
}

TEST_F(ThirdHost, CannotWithdrawOrAnswerARequest) {
  to_server(req());
  client->destroy(active, now);
  expect_only_from_peer(client, server, passive);

  active = client->create();
  to_server(sidr_req());
  server_sends(ib_cm::SidrRep{});
  expect_only_from_peer(server, client, active);
}

TEST_F(ThirdHost, CannotAimAnswersAtAThirdParty) {
  client_sends(req());
  deliver(from_third_host(client.take_datagrams()), server);
  EXPECT_TRUE(heard.empty());
  const std::vector<cm::Datagram> answers = server.take_datagrams();
  ASSERT_EQ(names_of(answers), "REJ 12");
  EXPECT_EQ(answers[0].destination, kThirdHost);
}

TEST_F(ThirdHost, CannotEndAConnectionByNamingItsQp) {
  connect(req());
  const cm::Handle established = passive;
  active = client->create();
  client_sends(req());
  std::vector<cm::Datagram> sent = from_third_host(client.take_datagrams());
  std::get<wire::Req>(sent[0].packet.message).primary.ends.local_gid = kThirdHost.bytes;
  deliver(sent, server);
  EXPECT_EQ(server->state(established), cm::State::established);
  EXPECT_EQ(names_of(server.take_datagrams()), "");
}

TEST_F(ThirdHost, GetsFewRepeatsForAFloodOfRequests) {
  constexpr std::uint32_t kRequests = 2000;
  ib_cm::Req request = req();
  request.local_response_timeout = 12;
  for (std::uint32_t count = 1; count <= kRequests; ++count) {
    active = client->create();
    request.qp_number = count;
    to_server(request);
    server_sends(ib_cm::Rep{.qp_number = count});
  }
  const cm::Instant start = now;
  while (server->deadline()) expire(server);
  const std::size_t repeats = server.take_datagrams().size() - kRequests;
  EXPECT_GE(repeats, cm::RetransmitBudget::kCapacity);
  EXPECT_LE(repeats, cm::RetransmitBudget::kCapacity + (now - start) / cm::RetransmitBudget::kRefillInterval + 1);
}

TEST_F(ThirdHost, CannotMakeAnAcceptedRequestLastForHours) {
  ib_cm::Req request = req();
  request.local_response_timeout = 31;
  to_server(request);
  server_sends(ib_cm::Rep{.qp_number = kServerQp});
  EXPECT_LE(expire(server), 66s);
}

TEST_F(ThirdHost, MustFitThePortsMtu) {
  server.mtu = 1024;
  to_server(req());
  EXPECT_EQ(names_of(server.take_datagrams()), "REJ 26");

  client.mtu = 1024;
  active = client->create();
  connect(req());
  EXPECT_EQ(client->qp_attributes(active, IBV_QPS_RTR)->values.path_mtu, IBV_MTU_1024);
  EXPECT_EQ(server->qp_attributes(passive, IBV_QPS_RTR)->values.path_mtu, IBV_MTU_1024);
}

}  // namespace
}  // namespace verbena::test
