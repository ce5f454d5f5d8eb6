// Where the agent sends CM messages, and what it answers when nobody is there.
#include <gmock/gmock.h>

#include <csignal>

#include "agent/router.hpp"
#include "agent/teardown_retries.hpp"
#include "node.hpp"
#include "wire/cm_codec.hpp"
#include "wire/rdma_cm_header.hpp"

namespace verbena::test {
namespace {

using fabric::ManagementDatagram;
using shm::ProcessId;

constexpr IpAddress kLoopback = IpAddress::ipv4_loopback();
constexpr IpAddress kOtherLoopback = IpAddress::ipv4(127, 0, 0, 2);
constexpr std::uint16_t kPort = 5000;
constexpr std::uint64_t kService = wire::rdma_cm_service_id(kTcpPortSpace, kPort);

std::uint32_t id_in(ProcessId process, std::uint32_t number = 1) {
  return process.slot() << (32 - shm::kSlotBits) | number;
}

ManagementDatagram datagram_of(const wire::CmMessage& message, IpAddress destination = kLoopback) {
  return {kLoopback, destination, wire::encode({.message = message})};
}

ManagementDatagram request_from(std::uint32_t id, IpAddress destination = kLoopback) {
  wire::Req req{};
  req.local_id.set(id);
  req.service_id.set(kService);
  std::ranges::copy(wire::encode(wire::RdmaCmHeader{kLoopback, destination}), req.private_data.begin());
  return datagram_of(req, destination);
}

template <class Message>
ManagementDatagram between(std::uint32_t sender, std::uint32_t receiver) {
  Message message{};
  message.ids.local.set(sender);
  message.ids.remote.set(receiver);
  return datagram_of(message);
}

void send(Member& from, const ManagementDatagram& datagram) {
  from.run([datagram] { Node::self().port().send(datagram); });
}

template <class Message>
Message receive(Member& member) {
  const ManagementDatagram datagram = member.run([] {
    const auto datagrams = Node::self().await_datagrams(1);
    EXPECT_EQ(datagrams.size(), 1);
    return datagrams[0];
  });
  return std::get<Message>(must(wire::decode(datagram.mad)).message);
}

std::uint64_t listen(Member& member, IpAddress address = kLoopback) {
  return member.run([address] {
    const auto binding = must(Node::self().bind(kPort, address));
    return must(Node::self().port().listen({.service_id = kService, .binding = binding.handle})).handle;
  });
}

TEST(Routing, ARequestGoesToTheListenerOfItsAddress) {
  Member client, first, second;
  listen(first);
  listen(second, kOtherLoopback);
  kill_agent();
  client.run([] { EXPECT_TRUE(Node::self().bind(0)); });
  send(client, request_from(id_in(client.id(), 1), kOtherLoopback));
  send(client, request_from(id_in(client.id(), 2)));
  EXPECT_EQ(receive<wire::Req>(second).local_id.get(), id_in(client.id(), 1));
  EXPECT_EQ(receive<wire::Req>(first).local_id.get(), id_in(client.id(), 2));
}

TEST(Routing, TheAgentAnswersWhereNoProcessWould) {
  Member client, server;
  const std::uint32_t id = id_in(client.id());
  send(client, request_from(id, IpAddress::ipv4(192, 0, 2, 99)));  // Not the fabric's, so it gets no answer.
  send(client, request_from(id));
  EXPECT_EQ(receive<wire::Rej>(client).reason.get(), 8);

  wire::SidrReq sidr{};
  sidr.request_id.set(id);
  send(client, datagram_of(sidr));
  EXPECT_EQ(receive<wire::SidrRep>(client).status, 1);

  listen(server);
  send(client, request_from(id, kOtherLoopback));
  EXPECT_EQ(receive<wire::Rej>(client).reason.get(), 28);

  server.kill();
  send(client, between<wire::Dreq>(id, id_in(server.id())));
  EXPECT_EQ(receive<wire::Drep>(client).ids.remote.get(), id);
}

TEST(Routing, ARepeatAndAWithdrawalFollowTheirRequest) {
  Member client, server;
  const std::uint32_t id = id_in(client.id());
  const std::uint64_t listener = listen(server);
  send(client, request_from(id));
  receive<wire::Req>(server);
  server.run([listener] { Node::self().port().release(listener); });
  send(client, request_from(id));
  receive<wire::Req>(server);
  send(client, between<wire::Rej>(id, 0));
  EXPECT_EQ(receive<wire::Rej>(server).ids.local.get(), id);
}

struct RecordedDestinations final : agent::Router::Destinations {
  bool owns(const IpAddress& address) const override { return address == kLoopback; }
  std::optional<std::uint64_t> network_with(const IpAddress&, std::uint32_t) const override { return 0; }
  bool deliver(std::uint32_t slot, const ManagementDatagram&) override {
    if (slot != 0) slots.push_back(slot);
    return slot != 0;
  }
  bool is_over_wire(const IpAddress& peer) const override { return !owns(peer); }
  void transmit(const ManagementDatagram& datagram) override { transmitted.push_back(datagram); }

  std::vector<std::uint32_t> slots;
  std::vector<ManagementDatagram> transmitted;
};

TEST(Routing, ARequestWaitsBrieflyForItsListener) {
  constexpr ProcessId kClient{1}, kServer{2};
  constexpr os::Instant kStart{}, kDue = kStart + agent::Router::kListenerTimeout;
  agent::LeaseTable leases{0};
  RecordedDestinations got;
  agent::Router router{leases, got};
  router.send(request_from(id_in(kClient, 1)), kStart);
  router.send(request_from(id_in(kClient, 2)), kDue);
  router.send(request_from(id_in(kClient, 2)), kDue);
  router.send(request_from(id_in(kClient, 3)), kDue);
  router.send(between<wire::Rej>(id_in(kClient, 3), 0), kDue);
  EXPECT_THAT(got.slots, testing::IsEmpty());
  EXPECT_EQ(router.deadline(), kDue);

  router.on_deadline(kDue);
  EXPECT_THAT(got.slots, testing::ElementsAre(kClient.slot())) << "only the first is refused";
  leases.listen(kServer.slot(), {.service_id = kService}, agent::LeaseTable::Claim::fresh);
  router.on_new_listener();
  EXPECT_THAT(got.slots, testing::ElementsAre(kClient.slot(), kServer.slot())) << "only the second arrives, once";
  EXPECT_EQ(router.deadline(), std::nullopt);
}

constexpr IpAddress kPeer = IpAddress::ipv4(127, 0, 0, 8);

ManagementDatagram from_host(IpAddress host, ManagementDatagram datagram) {
  datagram.source = host;
  return datagram;
}

TEST(Routing, HostsThatUseOneIdDoNotMeet) {
  agent::LeaseTable leases{0};
  RecordedDestinations got;
  agent::Router router{leases, got};
  router.receive(from_host(kPeer, request_from(7)), {});
  router.receive(from_host(kOtherLoopback, request_from(7)), {});
  router.receive(from_host(kOtherLoopback, between<wire::Rej>(7, 0)), {});
  router.on_deadline(*router.deadline());
  ASSERT_EQ(got.transmitted.size(), 1);
  EXPECT_EQ(got.transmitted[0].destination, kPeer);
  EXPECT_EQ(router.requests_held(), 0);
}

TEST(Routing, AFloodOfRequestsHoldsBoundedMemoryAndGetsOneAnswerEach) {
  using agent::Router;
  agent::LeaseTable leases{0};
  RecordedDestinations got;
  Router router{leases, got};
  std::uint32_t sent = 0;
  while (sent < 2 * Router::kMaxWaitingRequests) router.receive(from_host(kPeer, request_from(++sent)), {});
  EXPECT_EQ(got.transmitted.size(), Router::kMaxWaitingRequests);
  router.on_deadline(*router.deadline());
  EXPECT_EQ(got.transmitted.size(), sent);

  leases.listen(2, {.service_id = kService}, agent::LeaseTable::Claim::fresh);
  while (got.slots.size() < Router::kMaxOpenRequests + 100) router.receive(from_host(kPeer, request_from(++sent)), {});
  EXPECT_EQ(router.requests_held(), Router::kMaxOpenRequests);
}

TEST(Routing, ADeadProcessSendsWhatItHadQueuedAndThenItsTeardownMessages) {
  static constexpr std::uint32_t kQueued = 5000;
  Member sender, receiver;
  const pid_t agent = agent_of(fabric_of_this_test());
  ASSERT_NE(agent, 0);
  receiver.stop();
  kill(agent, SIGSTOP);
  sender.run([to = id_in(receiver.id())] {
    auto& port = Node::self().port();
    port.set_teardown_message(7, between<wire::Dreq>(0, to));
    port.set_teardown_message(7, between<wire::Dreq>(kQueued, to));
    port.set_teardown_message(8, between<wire::Dreq>(0, to));
    port.clear_teardown_message(8);
    port.set_teardown_message(fabric::ManagementPort::kMaxTeardownMessages - 1, between<wire::Dreq>(kQueued + 1, to));
    for (std::uint32_t number = 0; number < kQueued; ++number) port.send(between<wire::Rtu>(number, to));
  });
  sender.kill();
  kill(agent, SIGCONT);
  EXPECT_EQ(Member{}.run([] { return error_of(Node::self().bind(kPort)); }), 0) << "a stopped process holds up others";
  receiver.resume();
  receiver.run([id = sender.id()] {
    ASSERT_TRUE(eventually([&] { return Node::self().has_heard_of_death(id); }));
    const auto datagrams = Node::self().await_datagrams(0);
    ASSERT_GE(datagrams.size(), kQueued + 2);
    for (std::uint32_t number = 0; number < datagrams.size(); ++number) {
      const std::uint32_t expected = number < kQueued ? number : kQueued + (number - kQueued) % 2;  // With repeats.
      ASSERT_EQ(wire::sender_id(must(wire::decode(datagrams[number].mad)).message), expected);
    }
  });
}

TEST(Routing, ATeardownMessageIsRepeatedForAMinuteOrUntilItsDrep) {
  constexpr ProcessId kDead{1};
  const std::uint32_t answered = id_in(kDead, 1), silent = id_in(kDead, 2), rejected = id_in(kDead, 3);
  wire::Rej rej{};
  rej.ids.local.set(rejected);
  rej.answered.set(wire::kAnswersRep);
  agent::TeardownRetries retries;
  retries.open(kDead, {},
               std::array{between<wire::Dreq>(answered, 9), between<wire::Dreq>(silent, 9), datagram_of(rej),
                          between<wire::Drep>(id_in(kDead, 4), 9)},
               {});
  EXPECT_THAT(retries.take_due({}).repeats, testing::IsEmpty());
  retries.on_datagram(kDead.slot(), between<wire::Drep>(9, answered));
  retries.on_datagram(kDead.slot(), from_host(kPeer, between<wire::Drep>(9, silent)));

  std::map<std::uint32_t, unsigned> repeats;
  os::Instant now;
  while (const auto deadline = retries.deadline()) {
    const auto due = retries.take_due(now = *deadline);
    for (const auto& repeat : due.repeats) ++repeats[wire::sender_id(must(wire::decode(repeat.mad)).message)];
    EXPECT_NE(due.finished == std::vector{kDead}, retries.contains(kDead));
  }
  EXPECT_THAT(repeats, testing::ElementsAre(testing::Pair(silent, 7), testing::Pair(rejected, 7)));
  EXPECT_EQ(now - os::Instant{}, std::chrono::milliseconds{63'500});
}

TEST(Routing, DeathsAreRankedByTheirTimeAndNotByWhenANewAgentFindsThem) {
  agent::TeardownRetries retries;
  for (const std::uint32_t slot : {2U, 3U, 1U}) {
    const ProcessId dead{slot};
    retries.open(dead, os::Instant{std::chrono::seconds{slot}}, std::array{between<wire::Dreq>(id_in(dead), 9)}, {});
  }
  EXPECT_EQ(retries.deaths_since(1), 3);
  EXPECT_EQ(retries.deaths_since(3), 1);
  EXPECT_EQ(retries.deaths_since(4), std::nullopt);
}

TEST(Routing, ABurstToOneselfArrivesInOrder) {
  Member{}.run([] {
    auto& port = Node::self().port();
    for (std::uint32_t number = 0; number < 10'000; ++number)
      port.send(between<wire::Rtu>(number, id_in(port.process())));
    std::uint32_t expected = 0;
    for (const auto& datagram : Node::self().await_datagrams(10'000)) {
      ASSERT_EQ(wire::sender_id(must(wire::decode(datagram.mad)).message), expected++);
    }
  });
}

}  // namespace
}  // namespace verbena::test
