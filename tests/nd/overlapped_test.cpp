// Waiting for overlapped requests, and each way in which they end early.
#include <sys/epoll.h>

#include "nd/party.hpp"

namespace verbena::test {
namespace {

using namespace std::chrono_literals;

struct PendingRequest {
  const char* name;
  // Leaves a request pending on the client's `notification`, and gives up the object that it was made on.
  INDOverlapped* (*start)(Couple& couple);
};

template <class Interface>
INDOverlapped* pending_on(Ptr<Interface>& object, HRESULT started) {
  insist(started, ND_PENDING);
  return object.detach();
}

INDOverlapped* pending_notify(Party& party, DWORD type) {
  Ptr<INDCompletionQueue> cq;
  insist(party.adapter->CreateCompletionQueue(1, cq.put()));
  return pending_on(cq, cq->Notify(type, &party.notification));
}

HRESULT await_request(Party& party) {
  party.listen();
  return party.listener->GetConnectionRequest(party.connector.get(), &party.notification);
}

const PendingRequest kPendingRequests[] = {
    {"NotifyAny", [](Couple& couple) { return pending_notify(couple.client, ND_CQ_NOTIFY_ANY); }},
    {"NotifyErrors", [](Couple& couple) { return pending_notify(couple.client, ND_CQ_NOTIFY_ERRORS); }},
    {"RequestAtListener",
     [](Couple& couple) { return pending_on(couple.client.listener, await_request(couple.client)); }},
    {"RequestAtConnector",
     [](Couple& couple) { return pending_on(couple.client.connector, await_request(couple.client)); }},
    {"Connect",
     [](Couple& couple) {
       Party& party = couple.client;
       return pending_on(party.connector,
                         party.connector->Connect(party.endpoint.get(), party.address(couple.port), sizeof(Address),
                                                  kTcp, 0, nullptr, 0, &party.notification));
     }},
    {"Accept",
     [](Couple& couple) {
       Party& party = couple.client;
       couple.server([port = party.listen()](Party& self) { insist(self.connect(port), ND_PENDING); });
       party.take_request();
       return pending_on(party.connector,
                         party.connector->Accept(party.endpoint.get(), nullptr, 0, &party.notification));
     }},
    {"NotifyDisconnect",
     [](Couple& couple) {
       couple.connect();
       return pending_on(couple.client.connector,
                         couple.client.connector->NotifyDisconnect(&couple.client.notification));
     }},
    {"Disconnect",
     [](Couple& couple) {
       couple.connect();
       return pending_on(couple.client.connector, couple.client.connector->Disconnect(&couple.client.notification));
     }},
};

class NdPending : public testing::TestWithParam<PendingRequest> {
 protected:
  Couple couple_;
  Party& party_ = couple_.client;
  INDOverlapped* object_ = GetParam().start(couple_);
};

TEST_P(NdPending, IsCancelledOnceAndKeepsTheHandleReadableUntilItIsCollected) {
  EXPECT_EQ(object_->GetOverlappedResult(&party_.notification, nullptr, FALSE), ND_PENDING);
  EXPECT_EQ(object_->CancelOverlappedRequests(), ND_SUCCESS);
  EXPECT_TRUE(party_.handle_is_readable());
  EXPECT_EQ(object_->GetOverlappedResult(&party_.notification, nullptr, TRUE), ND_CANCELED);
  EXPECT_FALSE(party_.handle_is_readable());

  party_.notification = {.Internal = 77};
  couple_.child.kill();
  EXPECT_EQ(object_->CancelOverlappedRequests(), ND_SUCCESS);
  EXPECT_EQ(object_->Release(), 0U);
  EXPECT_EQ(party_.notification.Internal, 77U);
}

TEST_P(NdPending, IsCancelledByReleaseWhichWakesEveryWaiter) {
  const auto wait = [&] {
    EXPECT_EQ(party_.adapter->GetOverlappedResult(&party_.notification, nullptr, TRUE), ND_CANCELED);
  };
  const std::jthread first{wait}, second{wait};
  std::this_thread::sleep_for(2ms);  // Either order must work; this makes the harder one likely.
  EXPECT_EQ(object_->Release(), 0U);
  EXPECT_FALSE(party_.handle_is_readable());
}

INSTANTIATE_TEST_SUITE_P(Each, NdPending, testing::ValuesIn(kPendingRequests),
                         [](const auto& row) { return row.param.name; });

TEST(NdOverlapped, AWaitEndsWhenThePeerActs) {
  Connected couple;
  Party& client = couple.client;
  insist(client.receive(0, 8));
  insist(client.cq->Notify(ND_CQ_NOTIFY_ANY, &client.step), ND_PENDING);
  insist(client.connector->NotifyDisconnect(&client.notification), ND_PENDING);
  // Whichever thread sleeps on the events is done first in some runs, and must hand over.
  const std::jthread parting{
      [&] { EXPECT_EQ(client.connector->GetOverlappedResult(&client.notification, nullptr, TRUE), ND_SUCCESS); }};
  const auto sent = couple.server.start([](Party& self) { return self.perform(self.send(0, 8)); });
  EXPECT_EQ(client.cq->GetOverlappedResult(&client.step, nullptr, TRUE), ND_SUCCESS);
  EXPECT_EQ(sent.get(), ND_SUCCESS);
  couple.child.kill();
}

TEST(NdOverlapped, TheHandleWorksWithEpollOnLevelsAndEdges) {
  for (const std::uint32_t mode : {0U, std::uint32_t{EPOLLET}}) {
    Connected couple;
    Party& client = couple.client;
    const os::Fd epoll{epoll_create1(EPOLL_CLOEXEC)};
    epoll_event event{.events = EPOLLIN | mode};
    must(epoll_ctl(epoll.get(), EPOLL_CTL_ADD, client.adapter->GetFileHandle(), &event));
    for (int round = 0; round < 20; ++round) {
      insist(client.receive(0, 8));
      insist(client.cq->Notify(ND_CQ_NOTIFY_ANY, &client.step), ND_PENDING);
      const auto sent = couple.server.start([](Party& self) { return self.perform(self.send(0, 8)); });
      do {
        ASSERT_EQ(epoll_wait(epoll.get(), &event, 1, std::chrono::milliseconds{kTimeout}.count()), 1);
      } while (client.peek(client.step) == ND_PENDING);
      EXPECT_EQ(client.fetch(), (Outcome{0, ND_SUCCESS, 8}));
      EXPECT_EQ(sent.get(), ND_SUCCESS);
      EXPECT_EQ(epoll_wait(epoll.get(), &event, 1, 0), 0);
    }
  }
}

TEST(NdOverlapped, TheHandleIsQuietWhileNothingIsPending) {
  Connected couple;
  couple.server([](Party& self) { insist(self.connector->Disconnect(&self.step), ND_PENDING); });
  EXPECT_FALSE(couple.client.handle_is_readable(20ms));
  couple.client.await_parting();
}

TEST(NdOverlapped, OneThatIsPendingIsNotTakenForAnotherRequest) {
  Party party;
  insist(await_request(party), ND_PENDING);
  EXPECT_EQ(party.cq->Notify(ND_CQ_NOTIFY_ANY, &party.notification), ND_INVALID_PARAMETER);
  EXPECT_EQ(party.peek(party.notification), ND_PENDING);
  EXPECT_EQ(Party{}.adapter->GetOverlappedResult(&party.notification, nullptr, TRUE), ND_INVALID_PARAMETER);

  insist(party.listener->CancelOverlappedRequests());
  EXPECT_EQ(party.cq->Notify(ND_CQ_NOTIFY_ANY, &party.notification), ND_PENDING);  // Reusing it collects it.
  EXPECT_FALSE(party.handle_is_readable());
}

TEST(NdOverlapped, CancellingLeavesOtherObjectsAndTheConnectionAlone) {
  Connected couple;
  Party& client = couple.client;
  insist(client.cq->Notify(ND_CQ_NOTIFY_ANY, &client.notification), ND_PENDING);
  insist(client.connector->NotifyDisconnect(&client.step), ND_PENDING);
  insist(client.connector->CancelOverlappedRequests());
  EXPECT_EQ(client.peek(client.step), ND_CANCELED);
  EXPECT_EQ(client.peek(client.notification), ND_PENDING);
  couple.server([](Party& self) { insist(self.receive(0, 8)); });
  EXPECT_EQ(client.perform(client.send(0, 8)), ND_SUCCESS);
}

TEST(NdOverlapped, AcceptIsAbortedIfTheClientCancelsOrDies) {
  for (const bool dies : {false, true}) {
    Couple couple;
    Party& party = couple.client;
    couple.server([port = party.listen()](Party& self) { insist(self.connect(port), ND_PENDING); });
    party.take_request();
    dies ? couple.child.kill() : couple.server([](Party& self) { insist(self.connector->CancelOverlappedRequests()); });
    EXPECT_EQ(party.finish(party.accept()), ND_CONNECTION_ABORTED);
    EXPECT_FALSE(party.handle_is_readable());
  }
}

TEST(NdOverlapped, ConnectAndDisconnectEndIfTheServerDies) {
  Couple connecting;
  connecting.request();
  connecting.child.kill();
  EXPECT_EQ(connecting.client.await(connecting.client.step), ND_CONNECTION_REFUSED);

  Connected disconnecting;
  Party& client = disconnecting.client;
  insist(client.connector->Disconnect(&client.step), ND_PENDING);
  disconnecting.child.kill();
  EXPECT_EQ(client.await(client.step), ND_SUCCESS);
}

}  // namespace
}  // namespace verbena::test
