// A peer that sleeps on its completion channel is woken, and has its bytes, by whichever way those travel.
#include <sys/resource.h>
#include <sys/stat.h>

#include "local/ways.hpp"

namespace verbena::test {
namespace {

using Time = std::chrono::steady_clock;

void take_event(const Node& node) {
  ASSERT_TRUE(is_readable(node.channel->fd, kTimeout));
  ibv_cq* cq = nullptr;
  void* context = nullptr;
  must(ibv_get_cq_event(node.channel.get(), &cq, &context));
  ibv_ack_cq_events(cq, 1);
}

// Until the process ends, it has no descriptor to spare.
void use_up_spare_descriptors() {
  constexpr rlimit kFew{128, 128};
  must(setrlimit(RLIMIT_NOFILE, &kFew));
  static const Owned<ibv_context> context = open_device();
  for (rlim_t count = 0; count < kFew.rlim_cur / 8; ++count) must(ibv_create_comp_channel(context.get()));
}

TEST(SleepingPeer, IsWokenWhicheverEndHasNoDescriptorToSpare) {
  for (const int poor_ends : {0, 1, 2, 3}) {
    Child sender, receiver;
    if ((poor_ends & 1) != 0) sender.run([] { use_up_spare_descriptors(); });
    if ((poor_ends & 2) != 0) receiver.run([] { use_up_spare_descriptors(); });
    auto [a, b] = connected({}, &receiver, &sender);
    b.run([is_pipe = (poor_ends & 2) == 0](Node& node) {
      struct stat status {};
      must(fstat(node.channel->fd, &status));
      EXPECT_EQ(S_ISFIFO(status.st_mode), is_pipe);
    });
    for (int round = 0; round < 3; ++round) {
      b.run([](Node& node) { must(ibv_req_notify_cq(node.recv_cq.get(), 0)); });
      EXPECT_TRUE(delivers(a, b));
      b.run([](Node& node) {
        take_event(node);
        EXPECT_FALSE(is_readable(node.channel->fd, kQuiet));
      });
    }
  }
}

// Unsignalled WRITEs with immediate data to an armed CQ, close enough together to be left to the responder.
class OfferedArrivals : public testing::Test {
 protected:
  static constexpr std::uint32_t kDepth = 8192;
  static constexpr std::size_t kLength = 100;
  static constexpr Options kDeep{.cap = {kDepth, kDepth, 1, 1}, .cq_entries = kDepth};

  void SetUp() override {
    if (kSanitized) GTEST_SKIP() << "under a sanitizer, requests come too slowly to be offered";
  }

  static void fill_receive_queue(const End& end) {
    end.run([qp = end.qp](Node&) { must(post_receives(qp, nullptr, std::vector<Receive>(kDepth)).error); });
  }
  static void arm(const End& end) {
    end.run([](Node& node) { must(ibv_req_notify_cq(node.recv_cq.get(), 0)); });
  }
  static Request unsignalled_write(const End& from, std::size_t source) {
    Request request = from.request(IBV_WR_RDMA_WRITE_WITH_IMM, kLength);
    request.flags = 0;
    request.sges = {from.sge(source, kLength)};
    return request;
  }

  // Posts a WRITE of the region's start that stays in the responder's ring, and leaves the responder stopped.
  void leave_write_to_stopped_responder() {
    const auto deadline = Time::now() + kTimeout;
    while (Time::now() < deadline) {
      pair = connected(kDeep, &responder);
      fill_receive_queue(b);
      EXPECT_TRUE(delivers_empty_message());  // The first message of a QP is never offered.
      arm(b);
      responder.stop();
      make_requests_dense();
      a.post(unsignalled_write(a, 0));
      if (sends_outstanding(a) != 0) return;
      responder.resume();
    }
    give_up("no WRITE was offered");
  }

  void expect_arrivals(std::size_t count) const {
    for (; count != 0; --count) {
      const ibv_wc arrival = b.received();
      EXPECT_EQ(arrival.status, IBV_WC_SUCCESS);
      EXPECT_EQ(arrival.byte_len, kLength);
    }
    EXPECT_TRUE(b.is_idle());
  }

  Child responder;
  Pair pair = connected(kDeep, &responder);
  End& a = pair.a;
  End& b = pair.b;

 private:
  bool delivers_empty_message() const {
    return a.perform(a.request(IBV_WR_SEND, 0)) == IBV_WC_SUCCESS && b.received().status == IBV_WC_SUCCESS;
  }

  // Density is counted over the whole process. Each of these QPs has a CQ of its own, so all are still armed.
  void make_requests_dense() {
    others_.clear();  // This takes long, so it must not follow the posts.
    for (int count = 0; count < 24; ++count) {
      const Pair& other = others_.emplace_back(connected({}, &shared_child()));
      EXPECT_TRUE(delivers(other.a, other.b));
      other.b.receive();
      arm(other.b);
    }
    for (const Pair& other : others_) other.a.post(unsignalled_write(other.a, 0));
  }

  std::vector<Pair> others_;
};

TEST_F(OfferedArrivals, ArePlacedOnceAndInOrderThoughTheResponderIsStopped) {
  leave_write_to_stopped_responder();
  Request later = unsignalled_write(a, 1000);
  later.flags = IBV_SEND_SIGNALED;
  later.remote_address += kLength / 2;
  EXPECT_EQ(a.perform(later), IBV_WC_SUCCESS);
  responder.resume();
  expect_arrivals(2);
  EXPECT_TRUE(b.is_untouched_but({{0, a.original(0, kLength / 2) + a.original(1000, kLength)}}));
  EXPECT_EQ(b.query().rq_psn, a.query().sq_psn);
  b.move_to(IBV_QPS_ERR);
  for (std::uint32_t left = kDepth - 3; left != 0; --left) ASSERT_EQ(b.received().status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_TRUE(b.is_idle());
}

TEST_F(OfferedArrivals, LandThoughNeitherProgramCallsAgain) {
  leave_write_to_stopped_responder();
  responder.resume();
  EXPECT_TRUE(eventually([&] { return b.bytes(0, kLength) == a.original(0, kLength); }));
  expect_arrivals(1);
}

TEST_F(OfferedArrivals, OutliveTheRequestersQp) {
  leave_write_to_stopped_responder();
  a.destroy_qp();
  responder.resume();
  b.run([](Node& node) { take_event(node); });
  expect_arrivals(1);
  EXPECT_TRUE(b.is_untouched_but({{0, a.original(0, kLength)}}));
}

TEST_F(OfferedArrivals, ArePlacedBeforeTheirRegionIsDeregistered) {
  leave_write_to_stopped_responder();
  a.destroy_qp();  // So that nothing withdraws the offer.
  responder.resume();
  b.deregister(b.card.region);
  EXPECT_TRUE(b.is_untouched_but({{0, a.original(0, kLength)}}));
  expect_arrivals(1);
}

}  // namespace
}  // namespace verbena::test
