// Many requests in flight at once, on several QPs and from both sides.
#include <random>

#include "support/tables.hpp"

namespace verbena::test {
namespace {

constexpr std::size_t kFlows = 4;
constexpr std::size_t kSlots = 4;
constexpr std::size_t kSlotSize = 96 * kKiB;
constexpr std::uint32_t kMessagesOfAFlow = 120;

// One side's view. Each message is written to the peer, read back, and also sent; both copies are checked.
class Flows {
 public:
  enum Area { kSource, kEcho, kInbox, kTarget, kAreas };
  static constexpr std::size_t kSize = kAreas * kFlows * kSlots * kSlotSize;

  struct Plan {
    std::array<ibv_qp*, kFlows> qps;
    Region ours;
    Region theirs;
  };

  Flows(const Node& node, const Plan& plan) : node_(node), plan_(plan) {}

  void run() {
    for (std::uint32_t id = 0; id < kFlows * kSlots; ++id) {
      post_receive(id);
      post_message(id);
    }
    while (!testing::Test::HasFailure() && finished_ < 2 * kFlows * kMessagesOfAFlow) {
      ASSERT_TRUE(eventually([this] { return poll(); })) << "stuck after " << finished_ << " completions";
    }
  }

 private:
  // An id counts the messages of all flows in turn, and decides a message's flow, slot, length and contents.
  static std::size_t offset_of(Area area, std::uint64_t id) {
    return (area * kFlows * kSlots + id % (kFlows * kSlots)) * kSlotSize;
  }
  static std::size_t length_of(std::uint64_t id) {
    std::minstd_rand random{static_cast<std::uint32_t>(id * 7919 + 1)};
    return 1 + random() % (kSlotSize >> random() % 14);
  }
  std::span<char> bytes_in(Area area, std::uint64_t id) const {
    return {node_.region() + offset_of(area, id), length_of(id)};
  }

  void post_receive(std::uint64_t id) const {
    const Receive receive{id, {plan_.ours.sge(offset_of(kInbox, id), kSlotSize)}};
    must(post_receives(plan_.qps[id % kFlows], nullptr, {&receive, 1}).error);
  }

  void post_message(std::uint64_t id) const {
    Pattern{id}.fill(bytes_in(kSource, id));
    const auto request = [&](ibv_wr_opcode opcode, Area area, unsigned flags) {
      return Request{id,
                     opcode,
                     flags,
                     {plan_.ours.sge(offset_of(area, id), length_of(id))},
                     plan_.theirs.address + offset_of(kTarget, id),
                     plan_.theirs.rkey};
    };
    const std::array chain{request(IBV_WR_RDMA_WRITE, kSource, 0), request(IBV_WR_RDMA_READ, kEcho, 0),
                           request(IBV_WR_SEND, kSource, IBV_SEND_SIGNALED)};
    must(post_chain(plan_.qps[id % kFlows], chain).error);
  }

  bool poll() {
    ibv_wc done{};
    const bool sent = ibv_poll_cq(node_.send_cq.get(), 1, &done) == 1;
    if (!sent && ibv_poll_cq(node_.recv_cq.get(), 1, &done) != 1) return false;
    ++finished_;
    EXPECT_EQ(done.status, IBV_WC_SUCCESS);
    EXPECT_TRUE(Pattern{done.wr_id}.is_in(bytes_in(sent ? kEcho : kInbox, done.wr_id))) << "message " << done.wr_id;
    const std::uint64_t next = done.wr_id + kFlows * kSlots;
    if (next < kFlows * kMessagesOfAFlow) sent ? post_message(next) : post_receive(next);
    return true;
  }

  const Node& node_;
  Plan plan_;
  std::size_t finished_ = 0;
};

TEST(Traffic, OfMixedRequestsBothWaysArrivesIntact) {
  auto [a, b] = connected({.size = Flows::kSize});
  Flows::Plan ours{.ours = a.card.region, .theirs = b.card.region};
  Flows::Plan theirs{.ours = b.card.region, .theirs = a.card.region};
  for (std::size_t flow = 0; flow < kFlows; ++flow) {
    const Pair pair = connect_siblings(a, b);
    ours.qps[flow] = pair.a.qp;
    theirs.qps[flow] = pair.b.qp;
  }
  const auto other_side = b.start([theirs](Node& node) { Flows{node, theirs}.run(); });
  Flows{a.node(), ours}.run();
  other_side.get();
}

using DatagramTraffic = ServiceTest;

TEST_P(DatagramTraffic, FromRacingSendersFillsEveryReceiveOnce) {
  constexpr std::uint32_t kReceives = 3000;
  Options options = GetParam().options;
  options.cap.max_recv_wr = options.cq_entries = kReceives;
  options.size = kReceives * 64;
  auto [first, sink] = connected(options, nullptr, &shared_child(0));
  const End second = connect_newcomer(shared_child(1), sink).a;
  for (std::uint32_t id = 0; id < kReceives; ++id) sink.receive(id, 64 * id, 64);
  const auto flood_from = [datagram = first.request(IBV_WR_SEND)](const End& end) {
    Request own = end.request(IBV_WR_SEND);
    own.remote_qpn = datagram.remote_qpn;
    return end.start([qp = end.qp, own](Node& node) {
      for (std::uint32_t i = 0; i < kReceives; ++i) ASSERT_EQ(node.perform(qp, own), IBV_WC_SUCCESS);
    });
  };
  for (const auto& flood : {flood_from(first), flood_from(second)}) flood.get();

  std::vector<bool> filled(kReceives);
  for (std::uint32_t i = 0; i < kReceives; ++i) {
    const ibv_wc arrival = sink.received();
    ASSERT_EQ(arrival.status, IBV_WC_SUCCESS);
    ASSERT_FALSE(filled.at(arrival.wr_id));
    filled[arrival.wr_id] = true;
    const End& sender = arrival.src_qp == first.card.qp_num ? first : second;
    ASSERT_EQ(sink.bytes(64 * arrival.wr_id + kGrhSize, 8), sender.original(0, 8));
  }
  EXPECT_TRUE(sink.is_idle());
  EXPECT_TRUE(delivers(first, sink)) << "the datagrams that found no receive must leave no debt";
}

INSTANTIATE_TEST_SUITE_P(, DatagramTraffic, testing::Values(kUd, kUdSrq), RowName{});

}  // namespace
}  // namespace verbena::test
