// Data arrives intact at every size and alignment, by each way.
#include "local/ways.hpp"

namespace verbena::test {
namespace {

constexpr std::array kOpcodes{IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_SEND};

// Checks in place, because the sizes are too large to copy about.
void expect_intact(const End& a, const End& b, ibv_wr_opcode opcode, std::size_t offset, std::size_t length) {
  SCOPED_TRACE(testing::Message{} << "opcode " << opcode << ", " << length << " bytes at " << offset);
  static std::uint64_t seed = 1'000'000;
  const Pattern data{++seed};
  const End& source = opcode == IBV_WR_RDMA_READ ? b : a;
  const End& target = opcode == IBV_WR_RDMA_READ ? a : b;
  source.run([=](Node& node) { data.fill({node.region() + offset, length}); });
  const auto surroundings = [&] { return target.bytes(offset - 64, 64) + target.bytes(offset + length, 64); };
  const std::string before = surroundings();

  Request request = a.request(opcode);
  request.sges = {a.sge(offset, length)};
  request.remote_address += offset;
  if (opcode == IBV_WR_SEND) b.receive(kReceiveId, offset, length);
  ASSERT_EQ(a.perform(request), IBV_WC_SUCCESS);
  if (opcode == IBV_WR_SEND) {
    EXPECT_EQ(b.received().byte_len, length);
  }
  EXPECT_EQ(target.run([=](Node& node) {
    return data.first_difference({node.region() + offset, length});
  }),
            std::nullopt);
  EXPECT_EQ(surroundings(), before);
}

using Integrity = WayTest;

TEST_P(Integrity, AroundEveryPowerOfTwo) {
  auto [a, b] = connect({.size = 9 * kMiB});
  for (std::size_t power = 1; power <= 8 * kMiB; power *= 2) {
    for (const std::size_t length : {power - 1, power, power + 1}) {
      for (const ibv_wr_opcode opcode : kOpcodes) expect_intact(a, b, opcode, length % 2 * 4001, length);
    }
  }
}

TEST_P(Integrity, InARegionWithRaggedEnds) {
  auto [a, b] = connect();
  for (End* end : {&a, &b}) {
    end->deregister(end->card.region);
    const std::uint64_t start = end->card.region.address;
    end->card.region = end->register_memory(1000, 25'000);
    end->card.region.address = start;
  }
  a.peer = b.card;
  for (const auto& [offset, length] : {std::pair{1000, 25'000}, {1000, 50}, {4090, 12}, {24'000, 580}, {25'999, 1}}) {
    for (const ibv_wr_opcode opcode : kOpcodes) expect_intact(a, b, opcode, offset, length);
  }
}

// A target just past its source's offset in the page is copied in another way, in parts.
TEST_P(Integrity, BetweenLargeSkewedBuffers) {
  constexpr std::size_t kSkew = 16;
  for (const ibv_wr_opcode opcode : kOpcodes) {
    for (const std::size_t length : {256 * kKiB + 3, kMiB + 300 * kKiB}) {
      auto [a, b] = connect({.size = 2 * kMiB});
      const bool reads = opcode == IBV_WR_RDMA_READ;
      Request request = a.request(opcode);
      request.sges = {a.sge(reads ? kSkew : 0, length)};
      request.remote_address += reads ? 0 : kSkew;
      if (opcode == IBV_WR_SEND) b.receive(kReceiveId, kSkew, length);
      ASSERT_EQ(a.perform(request), IBV_WC_SUCCESS);
      EXPECT_TRUE((reads ? a : b).is_untouched_but({{kSkew, (reads ? b : a).original(0, length)}})) << opcode;
    }
  }
}

constexpr std::size_t kAlignments = 64;

void perform_all(const End& end, const std::array<Request, kAlignments>& requests) {
  end.run([qp = end.qp, requests](Node& node) {
    for (const Request& request : requests) {
      ASSERT_EQ(node.perform(qp, request), IBV_WC_SUCCESS);
    }
  });
}

// From one alignment at the requester to every alignment at the responder, each in a slot that spans pages.
void expect_alignments_intact(const End& a, const End& b, ibv_wr_opcode opcode, std::size_t ours) {
  constexpr std::array<std::size_t, 13> kLengths{1, 3, 7, 8, 9, 17, 33, 63, 65, 130, 257, 1031, 4099};
  const bool reads = opcode == IBV_WR_RDMA_READ;
  std::array<Request, kAlignments> requests;
  std::array<Receive, kAlignments> receives;
  std::vector<Patch> expected;
  for (std::size_t theirs = 0; theirs < kAlignments; ++theirs) {
    const std::size_t slot = 8 * kKiB * theirs + 4 * kKiB - kAlignments;
    const std::size_t length = kLengths[(ours + 5 * theirs) % kLengths.size()];
    requests[theirs] = a.request(opcode);
    requests[theirs].sges = {a.sge(slot + ours, length)};
    requests[theirs].remote_address += slot + theirs;
    receives[theirs] = {theirs, {b.sge(slot + theirs, length)}};
    expected.push_back(reads ? Patch{slot + ours, b.original(slot + theirs, length)}
                             : Patch{slot + theirs, a.original(slot + ours, length)});
  }
  if (opcode == IBV_WR_SEND) b.run([qp = b.qp, receives](Node&) { must(post_receives(qp, nullptr, receives).error); });
  perform_all(a, requests);
  b.run([count = opcode == IBV_WR_SEND ? kAlignments : 0](Node& node) {
    for (std::size_t id = 0; id < count; ++id) ASSERT_THAT(next_completion(node.recv_cq.get()), Completes(id));
  });
  const End& target = reads ? a : b;
  EXPECT_TRUE(target.is_untouched_but(expected)) << "opcode " << opcode << " from alignment " << ours;
  target.run([pattern = target.pattern](Node& node) { pattern.fill({node.region(), node.options.size}); });
}

TEST_P(Integrity, AtEveryPairOfAlignments) {
  auto [a, b] = connect({.size = 8 * kKiB * (kAlignments + 1), .cap = {1, kAlignments, 1, 1}});
  for (const ibv_wr_opcode opcode : kOpcodes) {
    for (std::size_t ours = 0; ours < kAlignments && !HasFailure(); ++ours)
      expect_alignments_intact(a, b, opcode, ours);
  }
}

INSTANTIATE_TEST_SUITE_P(, Integrity, testing::ValuesIn(kWays), RowName{});

using Huge = WayTest;

TEST_P(Huge, MessagesArriveIntact) {
  auto [a, b] = connect({.size = kGiB});
  for (const ibv_wr_opcode opcode : kOpcodes) expect_intact(a, b, opcode, 0, kGiB);
}

INSTANTIATE_TEST_SUITE_P(, Huge, testing::Values(kShared, kCrossMemory, kMemoryFile, kOwnerCopies), RowName{});

}  // namespace
}  // namespace verbena::test
