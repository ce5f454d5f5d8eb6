// What a call costs does not grow with the objects that have no part in it, and nothing is missed for that.
#include <sys/resource.h>

#include <deque>
#include <set>

#include "local/instructions.hpp"
#include "support/tables.hpp"

namespace verbena::test {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kBystanders = 1000;
constexpr Options kSmall{.cap = {2, 2, 1, 1}, .cq_entries = 4 * kBystanders};

int poll_once(ibv_cq* cq) {
  ibv_wc completion{};
  return ibv_poll_cq(cq, 1, &completion);
}

ibv_cq* new_cq(Node& node) { return node.keep(ibv_create_cq(node.context.get(), 4, nullptr, node.channel.get(), 0)); }

// A sibling of `b` that receives into a CQ of its own, connected to a sibling of `a`.
Pair connect_with_own_cq(const End& a, const End& b) {
  Pair pair{a.sibling(), b};
  ibv_qp_init_attr_ex attributes = b.node().qp_attributes();
  attributes.recv_cq = new_cq(b.node());
  pair.b.adopt_qp(attributes);
  introduce(pair.a, pair.b);
  bring_up(pair.a, pair.b);
  return pair;
}

// Each has posted a SEND for which there is no receive.
std::vector<Pair> make_waiting_qps(const Pair& first, std::size_t count) {
  std::vector<Pair> pairs;
  while (pairs.size() < count) {
    const End& sender = pairs.emplace_back(connect_siblings(first.a, first.b)).a;
    sender.post(sender.request(IBV_WR_SEND, 8, pairs.size() - 1));
  }
  return pairs;
}

class Cost : public testing::Test {
 protected:
  // A loop over the bystanders takes at least this many instructions, however tight.
  static constexpr std::uint64_t kSlack = 3 * kBystanders;

  void SetUp() override {
    if (!kCountsInstructions || kSanitized) GTEST_SKIP() << "instructions are counted on x86-64, without a sanitizer";
  }

  // The least of a few counts, since a call may happen to do some of the device's occasional work.
  static void expect_no_growth(const std::function<std::uint64_t()>& count,
                               const std::function<void()>& add_bystanders) {
    const std::uint64_t alone = std::min(count(), count());
    add_bystanders();
    std::uint64_t beside = count();
    for (int attempt = 0; attempt < 4 && beside >= alone + kSlack; ++attempt) beside = std::min(beside, count());
    EXPECT_LT(beside, alone + kSlack);
  }

  Pair pair = connected(kSmall, nullptr);
  Node& node = pair.b.node();
};

TEST_F(Cost, OfAnEmptyPollIgnoresWaitingQps) {
  const auto count = [&] { return instructions_of([&] { poll_once(node.recv_cq.get()); }, kSlack); };
  const std::uint64_t alone = count();
  const std::vector<Pair> waiting = make_waiting_qps(pair, kBystanders);
  EXPECT_TRUE(eventually([&] { return poll_once(node.recv_cq.get()) == 0 && count() < alone + 300; }));
}

TEST_F(Cost, OfDeregisteringIgnoresCqsThatAreIdleNow) {
  expect_no_growth(
      [&] {
        ibv_mr* region = must(ibv_reg_mr(node.pd.get(), node.region(), 64, IBV_ACCESS_LOCAL_WRITE));
        return instructions_of([&] { ibv_dereg_mr(region); }, 50'000);
      },
      [&] {
        for (std::size_t i = 0; i < kBystanders / 4; ++i) {
          const auto [a, b] = connect_with_own_cq(pair.a, pair.b);
          b.receive();
          ASSERT_EQ(a.perform(a.request(IBV_WR_SEND)), IBV_WC_SUCCESS);
        }
      });
}

TEST_F(Cost, OfAnEmptyPollIgnoresSendersThatAreIdleNow) {
  const auto count = [&] { return instructions_of([&] { poll_once(node.recv_cq.get()); }); };
  const auto poll_in_vain = [&] {
    for (int i = 0; i < 10'000; ++i) ASSERT_EQ(poll_once(node.recv_cq.get()), 0);
  };
  const std::uint64_t alone = count();
  std::deque<Child> processes(8);
  std::vector<Pair> senders;
  senders.reserve(processes.size());
  for (Child& process : processes) senders.push_back(connect_newcomer(process, pair.b));
  for (int round = 0; round < 2; ++round) {
    for (const auto& [a, b] : senders) EXPECT_TRUE(delivers(a, b));
    poll_in_vain();
    EXPECT_LT(std::min(count(), count()), alone + 4 * senders.size());
  }
}

TEST_F(Cost, OfTakingEventsIgnoresTheChannelsOtherCqs) {
  const auto [a, b] = connect_with_own_cq(pair.a, pair.b);
  ibv_cq* cq = b.qp->recv_cq;
  expect_no_growth(
      [&, a = a, b = b] {
        must(ibv_req_notify_cq(cq, 0));
        for (int i = 0; i < 2; ++i) {
          b.receive();
          EXPECT_EQ(a.perform(a.request(IBV_WR_SEND)), IBV_WC_SUCCESS);
        }
        EXPECT_EQ(poll_once(cq), 1);  // What it leaves behind makes the channel look for more to announce.
        ibv_cq* source = nullptr;
        void* context = nullptr;
        const std::uint64_t count = instructions_of([&] { ibv_get_cq_event(node.channel.get(), &source, &context); });
        ibv_ack_cq_events(source, 1);
        EXPECT_EQ(poll_once(cq), 1);
        return count;
      },
      [&] {
        for (std::size_t i = 0; i < kBystanders; ++i) new_cq(node);
      });
}

TEST_F(Cost, OfDestroyingAQpIgnoresOtherQpsCompletionsAndEvents) {
  const End with_srq{{.srq = true, .cq_entries = 2 * kBystanders}};
  Node& host = with_srq.node();
  const auto new_qp = [&](ibv_srq* srq) {
    ibv_qp_init_attr_ex attributes = host.qp_attributes();
    attributes.srq = srq;
    return must(ibv_create_qp_ex(host.context.get(), &attributes));
  };
  expect_no_growth(
      [&] {
        ibv_qp* qp = new_qp(nullptr);
        return instructions_of([&] { ibv_destroy_qp(qp); });
      },
      [&] {
        for (std::size_t i = 0; i < kBystanders; ++i) {
          ibv_qp_attr init{.qp_state = IBV_QPS_INIT, .port_num = kPort}, error{.qp_state = IBV_QPS_ERR};
          ibv_qp* qp = host.keep(new_qp(host.srq.get()));
          must(ibv_modify_qp(qp, &init, required_attributes(IBV_QPT_RC, IBV_QPS_INIT)));
          must(ibv_modify_qp(qp, &error, IBV_QP_STATE));  // It raises LAST_WQE_REACHED.
          ibv_send_wr send{.opcode = IBV_WR_SEND}, *refused = nullptr;
          must(ibv_post_send(qp, &send, &refused));
        }
      });
}

TEST_F(Cost, OfCreatingAndDestroyingAQpIgnoresXrcTargetsAndMulticastGroups) {
  const End target{{.type = IBV_QPT_XRC_RECV}}, member{kUd.options};
  expect_no_growth(
      [&] {
        ibv_qp_init_attr_ex attributes = member.node().qp_attributes();
        return instructions_of([&] { ibv_destroy_qp(ibv_create_qp_ex(member.node().context.get(), &attributes)); });
      },
      [&] {
        for (std::size_t i = 0; i < kBystanders; ++i) target.sibling();
        for (std::uint8_t i = 0; i < 200; ++i) {
          const ibv_gid group{.raw = {0xff, 0x12, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, i}};
          must(ibv_attach_mcast(member.qp, &group, 0xc001));
        }
      });
  for (std::uint8_t i = 0; i < 200; ++i) {
    const ibv_gid group{.raw = {0xff, 0x12, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, i}};
    EXPECT_EQ(ibv_destroy_qp(member.qp), EBUSY);
    must(ibv_detach_mcast(member.qp, &group, 0xc001));
  }
}

TEST(Deregistering, PlacesWhatWaitsInCqsThatHadBeenIdle) {
  const Pair first = connected(kSmall, &shared_child());
  std::vector<Pair> pairs;
  while (pairs.size() < 20) pairs.push_back(connect_with_own_cq(first.b, first.a));
  for (const std::size_t senders : {20, 1, 3, 20, 20}) {
    const Region region = first.a.register_memory(0, 8 * senders);
    std::ranges::fill(std::span{first.a.node().region(), 8 * senders}, '\0');
    for (std::size_t i = 0; i < senders; ++i) {
      must(pairs[i].b.try_receive({kReceiveId, {region.sge(8 * i, 8)}}));
      ASSERT_EQ(pairs[i].a.perform(pairs[i].a.request(IBV_WR_SEND)), IBV_WC_SUCCESS);
    }
    first.a.deregister(region);
    for (std::size_t i = 0; i < senders; ++i) {
      EXPECT_EQ(first.a.bytes(8 * i, 8), first.b.original(0, 8));
      EXPECT_THAT(next_completion(pairs[i].b.qp->recv_cq), Completes(kReceiveId));
    }
  }
}

TEST(Events, OfMoreCqsThanTheDescriptorHoldsAllComeOnce) {
  const Pair first = connected(kSmall, nullptr);
  ibv_comp_channel* channel = first.b.node().channel.get();
  std::multiset<ibv_cq*> expected;
  for (std::size_t i = 0; i < 300; ++i) {
    const auto [a, b] = connect_with_own_cq(first.a, first.b);
    for (int event = 0; event < 2; ++event) {
      must(ibv_req_notify_cq(*expected.insert(b.qp->recv_cq), 0));
      b.receive();
      ASSERT_EQ(a.perform(a.request(IBV_WR_SEND)), IBV_WC_SUCCESS);
      ASSERT_EQ(poll_once(b.qp->recv_cq), 1);
    }
  }
  std::multiset<ibv_cq*> sources;
  for (void* context = nullptr; is_readable(channel->fd);) {
    ibv_cq* source = nullptr;
    must(ibv_get_cq_event(channel, &source, &context));
    ibv_ack_cq_events(*sources.insert(source), 1);
  }
  EXPECT_EQ(sources, expected);
}

// So many requests have waited for so long that they are no longer retried in every poll.
class LongWaits : public testing::TestWithParam<Service> {
 protected:
  static constexpr std::size_t kWaiting = 40;

  static Options options() {
    Options options = GetParam().options;
    options.cap.max_recv_wr = kWaiting;
    return options;
  }
  void wait_long() const {
    std::this_thread::sleep_for(30ms);
    EXPECT_EQ(poll_once(first.a.node().send_cq.get()), 0);
  }

  Child peer;
  Pair first = connected(options(), &peer);
  std::vector<Pair> waiting = make_waiting_qps(first, kWaiting);
};

TEST_P(LongWaits, EndWhileTheProgramSleeps) {
  wait_long();
  for (const Pair& pair : waiting) pair.b.receive();
  for (const Pair& pair : waiting) EXPECT_THAT(pair.b.received(), Completes(kReceiveId));
}

TEST_P(LongWaits, EndWithinAFewPollsOfTheReceive) {
  wait_long();
  Node& node = first.a.node();
  for (const Pair& pair : std::span{waiting}.first(GetParam().options.srq ? 1 : kWaiting)) {
    pair.b.receive();
    int polls = 1;
    // The service thread may be at it instead, and making a CQ waits for that.
    for (; polls < 10 && poll_once(node.send_cq.get()) == 0; ++polls) new_cq(node);
    EXPECT_LT(polls, 10);
  }
}

TEST_P(LongWaits, FailWhenThePeerDies) {
  wait_long();
  peer.kill();
  for (const Pair& pair : waiting) EXPECT_EQ(pair.a.sent().status, IBV_WC_RETRY_EXC_ERR);
}

TEST_P(LongWaits, FailInTheFirstPollsAfterTheirRetriesRunOutAndNoSooner) {
  Pair pair{first.a.sibling(), first.b.sibling()};
  introduce(pair.a, pair.b);
  pair.a.path.rnr_retry = 2;
  pair.b.path.min_rnr_timer = 24;
  constexpr auto kRetries = 2 * 40'960us;
  bring_up(pair.a, pair.b);
  const auto before = std::chrono::steady_clock::now();
  pair.a.post(pair.a.request(IBV_WR_SEND));
  const auto after = std::chrono::steady_clock::now();
  Node& node = first.a.node();
  ibv_wc completion{};
  for (int late_polls = 0; ibv_poll_cq(node.send_cq.get(), 1, &completion) == 0;) {
    if (std::chrono::steady_clock::now() < after + kRetries) continue;
    ASSERT_LT(++late_polls, 20);
    new_cq(node);
  }
  EXPECT_GE(std::chrono::steady_clock::now() - before, kRetries);
  EXPECT_EQ(completion.status, IBV_WC_RNR_RETRY_EXC_ERR);
}

INSTANTIATE_TEST_SUITE_P(, LongWaits, testing::Values(kRc, kRcSrq), RowName{});

class Absence : public testing::Test {
 protected:
  static constexpr std::uint32_t kSlots = 1024, kQpsOfASlot = 1 << 14;

  Absence() {
    sender.aim_at(sender);
    sender.advance_to(IBV_QPS_RTS);
  }
  // No QP has its Q_Key.
  void send_to_slot(std::uint32_t slot) const {
    Request datagram = sender.request(IBV_WR_SEND);
    datagram.remote_qpn = slot * kQpsOfASlot + 2;
    datagram.remote_qkey = kQkey + 1;
    ASSERT_EQ(sender.perform(datagram), IBV_WC_SUCCESS);
  }

  End sender{kUd.options};
};

TEST_F(Absence, IsNotAskedOfTheAgentForEachDatagram) {
  const auto sleeps = [] {
    rusage usage{};
    must(getrusage(RUSAGE_THREAD, &usage));
    return usage.ru_nvcsw;
  };
  const long before = sleeps();
  for (int i = 0; i < 2000; ++i) send_to_slot(0);
  EXPECT_LT(sleeps() - before, 200);
}

TEST_F(Absence, EndsAsSoonAsAProcessTakesTheSlot) {
  Child newcomer;
  newcomer.run([] {});
  for (std::uint32_t slot = 0; slot < kSlots; ++slot) send_to_slot(slot);
  End receiver{kUd.options, &newcomer};
  receiver.aim_at(sender);
  receiver.advance_to(IBV_QPS_RTS);
  sender.aim_at(receiver);
  EXPECT_TRUE(delivers(sender, receiver));
}

}  // namespace
}  // namespace verbena::test
