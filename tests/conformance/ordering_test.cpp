// What one request may assume about those posted before it.
#include "support/tables.hpp"

namespace verbena::test {
namespace {

using Ordering = ServiceTest;

TEST_P(Ordering, AWriteIsInPlaceWhenTheNextSendArrives) {
  Options options = GetParam().options;
  options.size = kMiB;
  auto [a, b] = connected(options);
  must(b.try_receive({kReceiveId}));
  a.post(a.request(IBV_WR_RDMA_WRITE, kMiB));
  a.post(a.request(IBV_WR_SEND, 0));
  const auto arrival = [pattern = a.pattern](Node& node) {
    EXPECT_THAT(next_completion(node.recv_cq.get()), Completes(kReceiveId));
    EXPECT_TRUE(pattern.is_in({node.region(), kMiB}));
  };
  b.run(arrival);  // The requester makes no call meanwhile.
}

TEST_P(Ordering, AReadSeesTheWriteBeforeIt) {
  auto [a, b] = connected(GetParam().options);
  Request read = a.request(IBV_WR_RDMA_READ, 0, 2);
  read.sges = {a.sge(16 * kKiB, 9000)};
  a.post(a.request(IBV_WR_RDMA_WRITE, 9000, 1));
  a.post(read);
  EXPECT_THAT(a.sent(), Completes(1));
  EXPECT_THAT(a.sent(), Completes(2));
  EXPECT_TRUE(a.is_untouched_but({{16 * kKiB, a.original(0, 9000)}}));
}

// The responder polls nothing until the end.
TEST_P(Ordering, NothingOvertakesTheBytesOfASend) {
  for (const ibv_wr_opcode opcode :
       {IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_SEND}) {
    for (const std::size_t sent : {16, 9000}) {
      for (const std::size_t others : {0, 12}) {  // SENDs to other buffers in between.
        SCOPED_TRACE(testing::Message{} << "opcode " << opcode << ", " << sent << " bytes, " << others << " others");
        Options options = GetParam().options;
        options.size = 256 * kKiB;
        auto [a, b] = connected(options);
        b.receive(0, 0, sent);
        for (std::size_t i = 1; i <= others; ++i) b.receive(i, 128 * kKiB + 8 * i, 8);
        b.receive(others + 1, 0, 70'000);
        ASSERT_EQ(a.perform(a.request(IBV_WR_SEND, sent)), IBV_WC_SUCCESS);
        for (std::size_t i = 1; i <= others; ++i) ASSERT_EQ(a.perform(a.request(IBV_WR_SEND)), IBV_WC_SUCCESS);

        const std::size_t length = opcode == IBV_WR_SEND ? 70'000 : 8;
        Request later = a.request(opcode);
        later.sges = {a.sge(64 * kKiB, length)};
        ASSERT_EQ(a.perform(later), IBV_WC_SUCCESS);
        for (std::size_t i = 0; i <= others + (takes_receive(opcode) ? 1 : 0); ++i)
          EXPECT_THAT(b.received(), Completes(i));
        if (opcode == IBV_WR_RDMA_READ || is_atomic(opcode)) {
          EXPECT_EQ(a.word(64 * kKiB), a.word(0));
          EXPECT_EQ(b.word(0), a.word(0) + (is_atomic(opcode) ? 1 : 0));
        } else {
          EXPECT_TRUE(b.bytes(0, length) == a.original(64 * kKiB, length));
        }
      }
    }
  }
}

TEST_P(Ordering, AFenceWaitsForTheReadsAndAtomicsBeforeIt) {
  for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD}) {
    auto [a, b] = connected(GetParam().options);
    const std::size_t length = is_atomic(opcode) ? 8 : 9000;
    Request forward = a.request(IBV_WR_RDMA_WRITE, length, 2);
    forward.remote_address += 16 * kKiB;
    forward.flags |= IBV_SEND_FENCE;
    a.post(a.request(opcode, length, 1));
    a.post(forward);
    EXPECT_THAT(a.sent(), Completes(1));
    EXPECT_THAT(a.sent(), Completes(2));
    EXPECT_TRUE(b.bytes(16 * kKiB, length) == b.original(0, length));
  }
}

TEST_P(Ordering, AtomicsTakeEffectInTurn) {
  auto [a, b] = connected(GetParam().options);
  const std::uint64_t start = b.word(0);
  for (std::size_t i = 0; i < 16; ++i) {  // More than max_rd_atomic: the rest must wait, not fail.
    Request add = a.request(IBV_WR_ATOMIC_FETCH_AND_ADD, 8, i);
    add.sges = {a.sge(8 * i, 8)};
    a.post(add);
  }
  for (std::size_t i = 0; i < 16; ++i) {
    ASSERT_THAT(a.sent(), Completes(i));
    EXPECT_EQ(a.word(8 * i), start + i);
  }
}

TEST_P(Ordering, NothingOvertakesASendThatWaitsForAReceive) {
  auto [a, b] = connected(GetParam().options);
  Request write = a.request(IBV_WR_RDMA_WRITE, 8, 2);
  write.remote_address += 8 * kKiB;
  a.post(a.request(IBV_WR_SEND, 8, 1));
  a.post(write);
  EXPECT_TRUE(a.is_idle());
  EXPECT_TRUE(b.is_untouched());
  b.receive();
  EXPECT_THAT(a.sent(), Completes(1));
  EXPECT_THAT(a.sent(), Completes(2));
}

INSTANTIATE_TEST_SUITE_P(, Ordering, testing::Values(kRc, kRcEx, kXrc), RowName{});

TEST(Atomics, FromSeveralProcessesLoseNothing) {
  constexpr std::uint64_t kAdditions = 2000;
  auto [first, target] = connected({}, nullptr, &shared_child(0));
  const End second = connect_newcomer(shared_child(1), target).a;
  const auto add_from = [](const End& end) {
    return end.start([qp = end.qp, add = end.request(IBV_WR_ATOMIC_FETCH_AND_ADD)](Node& node) {
      for (std::uint64_t i = 0; i < kAdditions; ++i) {
        ASSERT_EQ(node.perform(qp, add), IBV_WC_SUCCESS);
      }
    });
  };
  const std::uint64_t start = target.word(0);
  for (const auto& adding : {add_from(first), add_from(second)}) adding.get();
  EXPECT_EQ(target.word(0), start + 2 * kAdditions);
}

}  // namespace
}  // namespace verbena::test
