// Requests that succeed: every operation of every service, at sizes around each boundary.
#include "support/tables.hpp"

namespace verbena::test {
namespace {

using TransferRow = std::tuple<Service, Operation>;

std::vector<TransferRow> transfer_rows(bool (*wanted)(const Operation&)) {
  std::vector<TransferRow> rows;
  for (const Service& service : kServices) {
    for (const Operation& operation : kOperations) {
      if (service.has(operation.opcode) && wanted(operation)) rows.emplace_back(service, operation);
    }
  }
  return rows;
}

class Transfer : public testing::TestWithParam<TransferRow> {
 protected:
  const Service& service = std::get<0>(GetParam());
  const Operation& operation = std::get<1>(GetParam());

  void expect_completions(const End& a, const End& b, std::size_t length) const {
    const ibv_wc sent = a.sent();
    ASSERT_THAT(sent, Completes(kRequestId));
    EXPECT_EQ(sent.opcode, operation.completion);
    EXPECT_EQ(sent.qp_num, a.card.qp_num);
    if (operation.writes_locally()) {
      EXPECT_EQ(sent.byte_len, length);
    }
    if (takes_receive(operation.opcode)) expect_arrival(b, length);
  }

  void expect_arrival(const End& b, std::size_t length) const {
    const ibv_wc arrival = b.received();
    ASSERT_THAT(arrival, Completes(kReceiveId));
    EXPECT_EQ(arrival.opcode, is_send(operation.opcode) ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM);
    EXPECT_EQ(arrival.byte_len, service.header() + length);
    EXPECT_EQ(arrival.qp_num, b.card.qp_num);
    const unsigned flags = arrival.wc_flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV);
    EXPECT_EQ(flags, has_immediate(operation.opcode) ? unsigned{IBV_WC_WITH_IMM} : 0U);
    if (has_immediate(operation.opcode)) {
      EXPECT_EQ(arrival.imm_data, kImmediate);
    }
  }

  // Posts `request`, aimed at `offset` of the responder's region, and waits until it is there.
  void transfer(const End& a, const End& b, Request request, std::size_t offset, std::size_t length) const {
    request.remote_address += offset;
    if (is_send(operation.opcode)) b.receive(kReceiveId, offset - service.header(), length + service.header());
    if (operation.opcode == IBV_WR_RDMA_WRITE_WITH_IMM) must(b.try_receive({kReceiveId}));
    a.post(request);
    expect_completions(a, b, length);
    if (!service.is_reliable() && !takes_receive(operation.opcode)) wait_for_earlier_writes(a, b);
  }

  // An unreliable WRITE's completion says nothing of the target, but a later message arrives after it.
  static void wait_for_earlier_writes(const End& a, const End& b) {
    must(b.try_receive({kReceiveId}));
    EXPECT_EQ(a.perform(a.request(IBV_WR_SEND, 0)), IBV_WC_SUCCESS);
    EXPECT_THAT(b.received(), Completes(kReceiveId));
  }

  Patch grh_before(const End& b, std::size_t offset) const { return grh_area(service, b, offset - service.header()); }
};

using DataTransfer = Transfer;

TEST_P(DataTransfer, MovesItsBytesAndNoOthers) {
  Options options = service.options;
  options.size = 512 * kKiB;
  auto [a, b] = connected(options);
  const std::size_t mtu = 128U << query_port(a.node().context.get()).active_mtu;
  std::vector<Patch> in_a, in_b;
  std::size_t from = 3, to = 101;
  for (const std::size_t length : {0, 1, 7, 8, 9, 33, 64, 65, 255, 1023, 1024, 1025, 4096, 4097, 65'537, 300'000}) {
    if (service.is_datagram() && length > mtu) break;
    SCOPED_TRACE(length);
    Request request = a.request(operation.opcode);
    request.sges = {a.sge(from, length)};
    transfer(a, b, request, to, length);
    if (operation.writes_locally()) {
      in_a.push_back({from, b.original(to, length)});
    } else {
      in_b.insert(in_b.end(), {grh_before(b, to), {to, a.original(from, length)}});
    }
    from += length + 11;
    to += length + 61;
  }
  EXPECT_TRUE(a.is_untouched_but(in_a));
  EXPECT_TRUE(b.is_untouched_but(in_b));
  EXPECT_TRUE(b.is_idle());
  EXPECT_EQ(b.events(), Events{});
}

TEST_P(DataTransfer, FollowsItsListOfSges) {
  auto [a, b] = connected(service.options);
  const Region other = a.register_memory(8 * kKiB, 8 * kKiB, IBV_ACCESS_LOCAL_WRITE);
  Request request = a.request(operation.opcode);
  request.sges = {a.sge(5000, 300), other.sge(4000, 500), a.sge(1, 1), a.sge(100, 99)};
  transfer(a, b, request, 4000, 900);
  if (operation.writes_locally()) {
    EXPECT_TRUE(a.is_untouched_but({{5000, b.original(4000, 300)},
                                    {8 * kKiB + 4000, b.original(4300, 500)},
                                    {1, b.original(4800, 1)},
                                    {100, b.original(4801, 99)}}));
  } else {
    const std::string gathered =
        a.original(5000, 300) + a.original(8 * kKiB + 4000, 500) + a.original(1, 1) + a.original(100, 99);
    EXPECT_TRUE(b.is_untouched_but({grh_before(b, 4000), {4000, gathered}}));
  }
}

TEST_P(DataTransfer, OfNothingNeedsNoSgeAndNoKey) {
  auto [a, b] = connected(service.options);
  Request request = a.request(operation.opcode, Region{});
  request.sges = {};
  transfer(a, b, request, 64, 0);
  EXPECT_TRUE(b.is_untouched_but({grh_before(b, 64)}));
}

INSTANTIATE_TEST_SUITE_P(, DataTransfer, testing::ValuesIn(transfer_rows([](const Operation& operation) {
                           return !operation.moves_one_word();
                         })),
                         RowName{});

using InlineTransfer = Transfer;

TEST_P(InlineTransfer, TakesUnregisteredBytesAtThePost) {
  auto [a, b] = connected(service.options);
  std::string data = Pattern{7}.bytes(64);
  Request request = a.request(operation.opcode);
  request.flags |= IBV_SEND_INLINE;
  request.sges = {{address_of(data.data()), 13, 0}, {address_of(&data[13]), 51, 0}};
  if (takes_receive(operation.opcode)) b.receive();

  a.move_to(IBV_QPS_SQD);  // Holds the request back until its source has changed.
  a.post(request);
  data.assign(data.size(), 'x');
  a.move_to(IBV_QPS_RTS);
  expect_completions(a, b, 64);
  if (!service.is_datagram()) wait_for_earlier_writes(a, b);
  EXPECT_TRUE(b.is_untouched_but({grh_area(service, b), {service.header(), Pattern{7}.bytes(64)}}));
}

INSTANTIATE_TEST_SUITE_P(, InlineTransfer, testing::ValuesIn(transfer_rows([](const Operation& operation) {
                           return !operation.moves_one_word() && !operation.writes_locally();
                         })),
                         RowName{});

using WordTransfer = Transfer;

TEST_P(WordTransfer, ChangesOneWordAndReturnsTheOld) {
  auto [a, b] = connected(service.options);
  const std::uint64_t before = b.word(4088);
  Request request = a.request(operation.opcode);
  request.compare_add = before;
  request.swap = 0x0123'4567'89ab'cdef;
  transfer(a, b, request, 4088, 8);
  if (operation.opcode == IBV_WR_ATOMIC_WRITE) {
    EXPECT_TRUE(a.is_untouched());
    EXPECT_TRUE(b.is_untouched_but({{4088, a.original(0, 8)}}));
    return;
  }
  const std::uint64_t after = operation.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? before + before : request.swap;
  EXPECT_TRUE(a.is_untouched_but({{0, bytes_of(before)}}));
  EXPECT_TRUE(b.is_untouched_but({{4088, bytes_of(after)}}));
}

INSTANTIATE_TEST_SUITE_P(, WordTransfer, testing::ValuesIn(transfer_rows([](const Operation& operation) {
                           return operation.moves_one_word();
                         })),
                         RowName{});

TEST(CompareAndSwap, ThatMissesReturnsTheWordAndLeavesIt) {
  auto [a, b] = connected();
  Request request = a.request(IBV_WR_ATOMIC_CMP_AND_SWP);
  request.compare_add = b.word(0) ^ std::uint64_t{1} << 63;
  EXPECT_EQ(a.perform(request), IBV_WC_SUCCESS);
  EXPECT_EQ(a.word(0), b.word(0));
  EXPECT_TRUE(b.is_untouched());
}

using Message = ServiceTest;

TEST_P(Message, IsScatteredOverItsReceive) {
  const Service& service = GetParam();
  for (const std::size_t length : {20, 900}) {
    auto [a, b] = connected(service.options);
    const std::size_t header = service.header();
    must(b.try_receive({kReceiveId, {b.sge(9000, header + 10), b.sge(4095, 2), b.sge(17, 2000), b.sge(7000, 50)}}));
    EXPECT_EQ(a.perform(a.request(IBV_WR_SEND, length)), IBV_WC_SUCCESS);
    EXPECT_EQ(b.received().byte_len, header + length);
    EXPECT_TRUE(b.is_untouched_but({grh_area(service, b, 9000),
                                    {9000 + header, a.original(0, 10)},
                                    {4095, a.original(10, 2)},
                                    {17, a.original(12, length - 12)}}));
  }
}

TEST_P(Message, KeepsItsPlaceAmongOthersOfAnySize) {
  const Service& service = GetParam();
  auto [a, b] = connected(service.options);
  const auto length_of = [](std::size_t i) { return i % 3 == 0 ? 1000 : i; };
  for (std::size_t round = 0; round < 10; ++round) {
    for (std::size_t i = 0; i < 12; ++i) b.receive(i, i * 2 * kKiB, 2 * kKiB);
    for (std::size_t i = 0; i < 12; ++i) a.post(a.request(IBV_WR_SEND, length_of(i), i));
    for (std::size_t i = 0; i < 12; ++i) {
      ASSERT_THAT(a.sent(), Completes(i));
      const ibv_wc arrival = b.received();
      ASSERT_THAT(arrival, Completes(i));
      ASSERT_EQ(arrival.byte_len, service.header() + length_of(i));
    }
  }
}

TEST_P(Message, ReachesAnotherContextOfTheSameProcess) {
  auto [a, b] = connected(GetParam().options, nullptr);
  EXPECT_TRUE(delivers(a, b));
  EXPECT_EQ(b.bytes(GetParam().header(), 8), a.original(0, 8));
}

INSTANTIATE_TEST_SUITE_P(, Message, testing::ValuesIn(kServices), RowName{});

TEST(Loopback, AQpCanBeItsOwnPeer) {
  End end;
  end.aim_at(end);
  end.advance_to(IBV_QPS_RTS);
  Request write = end.request(IBV_WR_RDMA_WRITE, 5000);
  write.remote_address += 8 * kKiB;
  EXPECT_EQ(end.perform(write), IBV_WC_SUCCESS);
  end.receive(kReceiveId, 16 * kKiB);
  EXPECT_EQ(end.perform(end.request(IBV_WR_SEND, 3000)), IBV_WC_SUCCESS);
  EXPECT_THAT(end.received(), Completes(kReceiveId));
  EXPECT_TRUE(end.is_untouched_but({{8 * kKiB, end.original(0, 5000)}, {16 * kKiB, end.original(0, 3000)}}));
}

}  // namespace
}  // namespace verbena::test
