// Requests that move bytes, when all goes well.
#include "nd/party.hpp"

namespace verbena::test {
namespace {

constexpr std::array<SIZE_T, 7> kSizes{0, 1, 128, 129, 4097, 70'000, kMiB / 2};

TEST(NdTransfer, SendsMessagesOfAnySize) {
  Connected couple;
  Party& client = couple.client;
  for (const SIZE_T size : kSizes) {
    const Pattern message{size};
    message.fill(client.bytes(0, size));
    couple.server([](Party& self) { insist(self.receive(1, kMiB - 3, 3)); });
    insist(client.send(2, size));
    EXPECT_EQ(client.next(), (Outcome{2, ND_SUCCESS, size}));
    couple.server([=](Party& self) {
      EXPECT_EQ(self.next(), (Outcome{1, ND_SUCCESS, size}));
      EXPECT_TRUE(message.is_in(self.bytes(3, size)));
      EXPECT_TRUE(self.is_zero(3 + size, kKiB));
    });
  }
}

TEST(NdTransfer, WritesAndReadsAtAnOffsetInAWindow) {
  Connected couple;
  Party& client = couple.client;
  const ND_MW_DESCRIPTOR window = couple.server([](Party& self) { return self.grant(100, kMiB - 100); });
  for (const SIZE_T size : kSizes) {
    const Pattern data{size};
    data.fill(client.bytes(0, size));
    insist(client.write(1, window, size, 7));
    EXPECT_EQ(client.next(), (Outcome{1, ND_SUCCESS, size}));
    std::memset(client.memory.data(), 0, size);
    insist(client.read(2, window, size, 7));
    EXPECT_EQ(client.next(), (Outcome{2, ND_SUCCESS, size}));
    EXPECT_TRUE(data.is_in(client.bytes(0, size)));
    couple.server([=](Party& self) {
      EXPECT_EQ(self.fetch(), std::nullopt);
      EXPECT_TRUE(self.is_zero(0, 107) && data.is_in(self.bytes(107, size)));
    });
  }
}

TEST(NdTransfer, GathersAndScatters) {
  Connected couple;
  Party& client = couple.client;
  kPattern.fill(client.bytes(5000, 300));
  kPattern.from(300).fill(client.bytes(0, 700));
  couple.server([](Party& self) {
    const std::array room{self.sge(9000, 1), self.sge(0, 0), self.sge(100, 499), self.sge(2000, 600)};
    insist(self.endpoint->Receive(&self.results[0], room.data(), room.size()));
  });
  const std::array pieces{client.sge(5000, 300), ND_SGE{}, client.sge(0, 700)};
  insist(client.endpoint->Send(&client.results[0], pieces.data(), pieces.size(), 0));
  EXPECT_EQ(client.next(), (Outcome{0, ND_SUCCESS, 1000}));
  couple.server([](Party& self) {
    EXPECT_EQ(self.next(), (Outcome{0, ND_SUCCESS, 1000}));
    EXPECT_TRUE(kPattern.is_in(self.bytes(9000, 1)));
    EXPECT_TRUE(kPattern.from(1).is_in(self.bytes(100, 499)));
    EXPECT_TRUE(kPattern.from(500).is_in(self.bytes(2000, 500)));
  });
}

TEST(NdTransfer, InlineDataNeedsNoRegionAndIsCopiedAtOnce) {
  Connected couple;
  Party& client = couple.client;
  const SIZE_T limit = client.limits().MaxInlineData;
  std::string message = kPattern.bytes(limit + 1);
  ND_SGE piece{message.data(), limit + 1, nullptr};
  EXPECT_EQ(client.endpoint->Send(&client.results[0], &piece, 1, 0), ND_INVALID_HANDLE);
  piece.Length = limit;
  EXPECT_EQ(client.endpoint->Receive(&client.results[0], &piece, 1), ND_INVALID_HANDLE);
  ASSERT_EQ(client.endpoint->Send(&client.results[0], &piece, 1, 0), ND_SUCCESS);
  std::ranges::fill(message, 0);  // It is still waiting for a receive.
  couple.server([limit](Party& self) {
    EXPECT_EQ(self.perform(self.receive(0, limit)), ND_SUCCESS);
    EXPECT_TRUE(kPattern.is_in(self.bytes(0, limit)));
  });
  EXPECT_EQ(client.next(), (Outcome{0, ND_SUCCESS, limit}));
}

TEST(NdTransfer, ASilentSuccessGivesNoResultAndALaterResultFreesItsRoom) {
  Connected couple{{.entries = 4}};
  Party& client = couple.client;
  const ND_MW_DESCRIPTOR window = couple.server([](Party& self) { return self.grant(0, kKiB); });
  for (int round = 0; round < 3; ++round) {
    couple.server([](Party& self) { insist(self.receive(0, 8)); });
    insist(client.send(1, 8, ND_OP_FLAG_SILENT_SUCCESS));
    insist(client.write(2, window, 8, 0, ND_OP_FLAG_SILENT_SUCCESS));
    insist(client.read(3, window, 8, 0, ND_OP_FLAG_SILENT_SUCCESS));
    insist(client.write(4, window, 8));
    EXPECT_EQ(client.next(), (Outcome{4, ND_SUCCESS, 8}));
    EXPECT_EQ(client.fetch(), std::nullopt);
  }
}

TEST(NdTransfer, AFencedSendCarriesWhatAReadHasFetched) {
  constexpr SIZE_T kSize = 256 * kKiB;
  Connected couple;
  Party& client = couple.client;
  const ND_MW_DESCRIPTOR window = couple.server([](Party& self) {
    kPattern.fill(self.bytes(0, kSize));
    insist(self.receive(0, kSize, kSize));
    return self.grant(0, kSize);
  });
  insist(client.read(0, window, kSize, 0, ND_OP_FLAG_SILENT_SUCCESS));
  EXPECT_EQ(client.perform(client.send(1, kSize, ND_OP_FLAG_READ_FENCE)), ND_SUCCESS);
  couple.server([](Party& self) {
    EXPECT_EQ(self.next(), (Outcome{0, ND_SUCCESS, kSize}));
    EXPECT_TRUE(kPattern.is_in(self.bytes(kSize, kSize)));
  });
}

TEST(NdTransfer, EachDirectionCanHaveItsOwnQueue) {
  Couple couple;
  Party& client = couple.client;
  Ptr<INDCompletionQueue> outbound;
  insist(client.adapter->CreateCompletionQueue(1, outbound.put()));
  client.connector = client.new_connector();
  insist(client.connector->CreateEndpoint(client.cq.get(), outbound.get(), 1, 1, 1, 1, 0, 0, nullptr,
                                          client.endpoint.put()));
  couple.connect();
  insist(client.receive(0, 8));
  insist(client.send(1, 4));
  couple.server([](Party& self) {
    insist(self.perform(self.receive(0, 8)));
    insist(self.perform(self.send(1, 6)));
  });
  EXPECT_EQ(client.next(), (Outcome{0, ND_SUCCESS, 6}));
  client.cq = outbound;
  EXPECT_EQ(client.next(), (Outcome{1, ND_SUCCESS, 4}));
}

}  // namespace
}  // namespace verbena::test
