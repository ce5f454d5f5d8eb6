// Thousands of QPs between two processes. What they send outside their window must not grow with their number.
#include <gtest/gtest.h>

#include "device/connection_rules.hpp"
#include "roce/simulator/network.hpp"

namespace verbena::test {
namespace {

using namespace std::chrono_literals;

class ManyQps : public testing::Test {
 protected:
  static constexpr std::size_t kMessage = 256;

  explicit ManyQps(os::Duration time_per_full_packet = 20us)
      : near(world, 8 << 20, time_per_full_packet), far(world, 8 << 20, time_per_full_packet) {}

  void connect(std::size_t count) {
    while (connections.size() < count) connections.emplace_back(world, path, roce::Requester::Attributes{}, 0, "");
  }
  void send_on(Connection& connection) { connection.post(request_for(IBV_WR_SEND, kMessage), noise(kMessage)); }
  void send_on_each() {
    for (Connection& connection : connections) send_on(connection);
  }
  void post_receives(std::size_t count) {
    for (Connection& connection : connections) connection.target.receives = count;
  }
  std::size_t count_finished(std::uint32_t requests) const {
    return std::ranges::count(connections, requests,
                              [](const auto& each) { return each.initiator.requester.finished(); });
  }
  std::size_t count_failed() const {
    return std::ranges::count_if(connections,
                                 [](const auto& each) { return each.initiator.requester.failure().has_value(); });
  }
  std::uint64_t resent_within(os::Duration duration) {
    const std::uint64_t before = world.counters[shm::Counter::packets_resent];
    world.run_for(duration);
    return world.counters[shm::Counter::packets_resent] - before;
  }

  World world{1};
  Inbox near;
  Inbox far;
  Weather weather{.delay = 1ms};
  Path path{{world, weather, far}, {world, weather, near}};
  std::deque<Connection> connections;
};

// A window of messages waits longer than a time-out in the receiver's socket, which loses none.
class ManyQpsOnABusyMachine : public ManyQps {
 protected:
  ManyQpsOnABusyMachine() : ManyQps(2ms) {}
};

TEST_F(ManyQpsOnABusyMachine, AllOutlastAStallOfTheReceiver) {
  connect(1000);
  post_receives(3);
  for (int round = 0; round < 3; ++round) {
    if (round == 1) far.stall_for(250ms);
    send_on_each();
    ASSERT_TRUE(world.run_for(10s));
  }
  EXPECT_EQ(count_failed(), 0);
  EXPECT_EQ(count_finished(3), connections.size());
  EXPECT_LT(world.counters[shm::Counter::packets_resent], 2 * connections.size());
}

TEST_F(ManyQps, ProbeASilentPeerAtABoundedRateAndAllFailInTheEnd) {
  connect(500);
  post_receives(2);
  send_on_each();
  ASSERT_TRUE(world.run_for(10s));
  path.there.cut_for(1h);
  send_on_each();
  EXPECT_LT(resent_within(8 * device::ack_timeout(14) - 1ms), 6000);
  EXPECT_EQ(count_failed(), 0);
  EXPECT_TRUE(world.run_for(20s));
  EXPECT_EQ(count_failed(), connections.size());
}

TEST_F(ManyQps, ThatAreDeadLeaveALiveOneItsRetries) {
  connect(500);
  for (Connection& connection : connections) connection.target.refusal.emplace(device::faults::kNoAnswer, "it is gone");
  send_on_each();
  world.run_for(300ms);
  connect(501);
  connections.back().target.receives = 1;
  path.there.cut_for(300ms);
  send_on(connections.back());
  EXPECT_TRUE(world.run_for(20s));
  EXPECT_EQ(connections.back().initiator.requester.finished(), 1);
  EXPECT_EQ(count_failed(), 500);
}

TEST_F(ManyQps, ThatWaitForReceivesRetryAtABoundedRateAndThenAllFinish) {
  connect(1000);
  send_on_each();
  world.run_for(3s);
  EXPECT_LT(resent_within(1s), 5000);
  post_receives(1);
  EXPECT_TRUE(world.run_for(1s));
  EXPECT_EQ(count_finished(1), connections.size());
}

}  // namespace
}  // namespace verbena::test
