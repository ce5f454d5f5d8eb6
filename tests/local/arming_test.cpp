// UCX arms a CQ and sleeps without polling again, so a message must raise an event wherever in the arming it comes.
#include <fcntl.h>

#include "local/instructions.hpp"
#include "support/tables.hpp"

namespace verbena::test {
namespace {

TEST(Arming, MissesNoMessageThatComesAtAnyOfItsInstructions) {
  if (!kCountsInstructions || kSanitized) GTEST_SKIP() << "it steps through x86 instructions";
  const Pair first = connected();
  Node& node = first.a.node();
  must(fcntl(node.channel->fd, F_SETFL, O_NONBLOCK));
  std::vector<Pair> pairs;  // Each has a CQ of its own, so that the late events are waited for together.
  for (bool is_interrupted = true; is_interrupted;) {
    Pair& pair = pairs.emplace_back(Pair{first.a, first.b.sibling()});
    ibv_qp_init_attr_ex attributes = node.qp_attributes();
    ibv_cq* cq = attributes.recv_cq = node.keep(ibv_create_cq(node.context.get(), 2, nullptr, node.channel.get(), 0));
    pair.a.adopt_qp(attributes);
    introduce(pair.a, pair.b);
    bring_up(pair.a, pair.b);
    const auto send = [&] { EXPECT_EQ(pair.b.perform(pair.b.request(IBV_WR_SEND)), IBV_WC_SUCCESS); };
    pair.a.receive();
    pair.a.receive();
    send();
    EXPECT_THAT(next_completion(cq), Completes(kReceiveId));
    is_interrupted = interrupt_after(
        pairs.size(), [cq] { must(ibv_req_notify_cq(cq, 0)); }, send);
  }

  EXPECT_GT(pairs.size(), 50U);
  for (std::size_t missing = pairs.size() - 1; missing != 0; --missing) {
    ASSERT_TRUE(is_readable(node.channel->fd, kTimeout)) << missing << " events are missing";
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    must(ibv_get_cq_event(node.channel.get(), &cq, &context));
    ibv_ack_cq_events(cq, 1);
  }
}

}  // namespace
}  // namespace verbena::test
