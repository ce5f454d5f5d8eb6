#include "nd/party.hpp"

namespace verbena::test {
namespace {

TEST(NdListener, RefusesBadArguments) {
  Party party;
  USHORT port = 0;
  EXPECT_EQ(party.adapter->Listen(1, kTcp, 0, nullptr, party.listener.put()), ND_INVALID_PARAMETER_MIX);
  for (const INT protocol : {-1, 256}) {
    EXPECT_EQ(party.adapter->Listen(1, protocol, 0, &port, party.listener.put()), ND_INVALID_PARAMETER_3);
  }
  EXPECT_EQ(party.adapter->Listen(1, IPPROTO_UDP, 0, &port, party.listener.put()), ND_NOT_SUPPORTED);
  EXPECT_FALSE(party.listener);

  party.listen();
  EXPECT_EQ(party.listener->GetConnectionRequest(nullptr, &party.step), ND_INVALID_PARAMETER_1);
  EXPECT_EQ(party.listener->GetConnectionRequest(Party{}.connector.get(), &party.step), ND_INVALID_PARAMETER_1);
  EXPECT_EQ(party.listener->GetConnectionRequest(party.connector.get(), &party.step), ND_PENDING);
  EXPECT_EQ(party.listener->GetConnectionRequest(party.connector.get(), &party.notification), ND_CONNECTION_ACTIVE);
}

TEST(NdListener, HoldsItsPortUntilItIsReleased) {
  Couple couple;
  Party& party = couple.client;
  EXPECT_NE(couple.port, 0);
  EXPECT_EQ(party.adapter->Listen(1, kTcp, couple.port, nullptr, party.listener.put()), ND_ADDRESS_ALREADY_EXISTS);
  couple.server([](Party& self) { self.listener.reset(); });
  USHORT assigned = 0;
  EXPECT_TRUE(eventually(
      [&] { return party.adapter->Listen(1, kTcp, couple.port, &assigned, party.listener.put()) == ND_SUCCESS; }));
  EXPECT_EQ(assigned, couple.port);
}

TEST(NdListener, EachProtocolHasPortsOfItsOwn) {
  for (const INT protocol : {0, 132, 255}) {
    Couple couple;
    Party& client = couple.client;
    EXPECT_EQ(client.finish(client.connect(couple.port, {}, protocol)), ND_CONNECTION_REFUSED);
    couple.server([protocol, port = couple.port](Party& self) {
      const Ptr<INDListen> on_tcp = self.listener;
      insist(self.adapter->Listen(1, protocol, port, nullptr, self.listener.put()));
    });
    insist(client.connect(couple.port, {}, protocol), ND_PENDING);
    couple.server([](Party& self) {
      self.take_request();
      insist(self.accept(), ND_PENDING);
      insist(self.receive(0, 8));
    });
    client.complete_connect();
    EXPECT_EQ(client.perform(client.send(0, 8)), ND_SUCCESS);
  }
}

// A Connect that has been started, with its number as its data.
struct Caller {
  Caller(Party& party, USHORT port, std::uint8_t number) : connector(party.new_connector()) {
    insist(connector->Connect(party.new_endpoint(connector).get(), party.address(port), sizeof(Address), kTcp, 0,
                              &number, 1, &overlapped),
           ND_PENDING);
  }

  OVERLAPPED overlapped{};
  Ptr<INDConnector> connector;
};

TEST(NdListener, KeepsItsBacklogInOrderAndRefusesTheRest) {
  Couple couple;
  Party& client = couple.client;
  const USHORT port = couple.server([](Party& self) { return self.listen(2); });
  Caller first{client, port, 1}, second{client, port, 2}, third{client, port, 3};
  EXPECT_TRUE(eventually([&] {
    couple.server([](Party& self) { self.adapter->CancelOverlappedRequests(); });  // Any call delivers the events.
    return client.peek(third.overlapped) != ND_PENDING;
  }));
  EXPECT_EQ(client.peek(third.overlapped), ND_CONNECTION_REFUSED);
  EXPECT_EQ(client.peek(first.overlapped), ND_PENDING);
  EXPECT_EQ(client.peek(second.overlapped), ND_PENDING);

  const auto reject_next = [](Party& self) {
    self.take_request();
    const int number = self.peer_data().bytes.at(0);
    insist(self.connector->Reject(nullptr, 0));
    return number;
  };
  EXPECT_EQ(couple.server(reject_next), 1);
  const Caller fourth{client, port, 4};
  EXPECT_EQ(couple.server(reject_next), 2);
  EXPECT_EQ(couple.server(reject_next), 4);
}

TEST(NdListener, ServesWaitingConnectorsInOrder) {
  Couple couple;
  Party& party = couple.client;
  const USHORT port = party.listen(1);
  const Ptr<INDConnector> later = party.new_connector();
  insist(party.listener->GetConnectionRequest(party.connector.get(), &party.step), ND_PENDING);
  insist(party.listener->GetConnectionRequest(later.get(), &party.notification), ND_PENDING);
  couple.server([port](Party& self) { insist(self.connect(port), ND_PENDING); });
  EXPECT_EQ(party.await(party.step), ND_SUCCESS);
  EXPECT_EQ(party.peek(party.notification), ND_PENDING);
}

TEST(NdListener, RefusesItsBacklogWhenItIsReleased) {
  Couple couple;
  Caller first{couple.client, couple.port, 1}, second{couple.client, couple.port, 2};
  couple.server([](Party& self) {
    self.take_request();
    self.listener.reset();
    insist(self.accept(), ND_PENDING);
  });
  EXPECT_EQ(couple.client.await(first.overlapped), ND_SUCCESS);
  EXPECT_EQ(couple.client.await(second.overlapped), ND_CONNECTION_REFUSED);
}

}  // namespace
}  // namespace verbena::test
