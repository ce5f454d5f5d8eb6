// Many streams into one socket with Linux's default buffer, which holds a tenth of a packet for each.
#include <gtest/gtest.h>

#include <numeric>

#include "roce/simulator/network.hpp"
#include "support/variables.hpp"

namespace verbena::test {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kStreamedMessage = 64 << 10;
constexpr os::Duration kReceiverTimePerPacket = 8us;

// Keeps two messages outstanding, for ever.
class Stream {
 public:
  Stream(World& world, Path& path, ibv_wr_opcode opcode)
      : connection_(world, path, {.max_rd_atomic = 4}, world.below(1 << 24), noise(kStreamedMessage)) {
    const auto post = [this, opcode] {
      connection_.target.effects.clear();
      connection_.post(request_for(opcode, kStreamedMessage), noise(kStreamedMessage));
    };
    connection_.initiator.on_success = [&world, post](const std::string&) { world.after(1us, post); };
    for (int count = 0; count < 2; ++count) world.after(world.up_to(10us), post);
  }

  const roce::Requester& requester() const { return connection_.initiator.requester; }

 private:
  Connection connection_;
};

struct Crowd {
  const char* name;
  ibv_wr_opcode opcode;
  std::size_t hosts;
  std::size_t streams_per_host;
  os::Duration duration;
  os::Duration delay = 5us;
};

using Incast = testing::TestWithParam<Crowd>;

TEST_P(Incast, KeepsTheReceiverBusyAndStarvesNobody) {
  const Crowd& crowd = GetParam();
  World world{number_in("TEST_SEED", 1)};
  const Weather weather{.delay = crowd.delay};
  Inbox receiver{world, Inbox::kLinuxDefault, kReceiverTimePerPacket};
  std::deque<Inbox> others;
  std::deque<Path> paths;
  std::deque<Stream> streams;
  while (paths.size() < crowd.hosts) {
    Inbox& other = others.emplace_back(world, Inbox::kLinuxDefault, 1us);
    const Link inwards{world, weather, receiver}, outwards{world, weather, other};
    paths.push_back(crowd.opcode == IBV_WR_RDMA_READ ? Path{outwards, inwards} : Path{inwards, outwards});
    for (std::size_t i = 0; i < crowd.streams_per_host; ++i) streams.emplace_back(world, paths.back(), crowd.opcode);
  }
  world.run_for(crowd.duration);

  std::vector<double> messages;
  for (const Stream& stream : streams) {
    ASSERT_FALSE(stream.requester().failure()) << stream.requester().failure()->why.text();
    messages.push_back(stream.requester().finished());
  }
  const double total = std::reduce(messages.begin(), messages.end());
  const double goodput = total * kStreamedMessage / 4096 / static_cast<double>(crowd.duration / kReceiverTimePerPacket);
  const double least_share = std::ranges::min(messages) / total * static_cast<double>(streams.size());
  const double dropped = static_cast<double>(world.counters[shm::Counter::dropped_socket_full]) /
                         static_cast<double>(world.counters[shm::Counter::packets_sent]);
  std::printf("goodput %.2f of the receiver's rate; the slowest has %.2f of an even share; %.2f of packets dropped\n",
              goodput, least_share, dropped);
  EXPECT_GT(goodput, 0.75);
  EXPECT_GT(least_share, 0.25);
}

INSTANTIATE_TEST_SUITE_P(Of, Incast,
                         testing::Values(Crowd{"256Writers", IBV_WR_RDMA_WRITE, 256, 1, 700ms},
                                         Crowd{"256HostsThatAreRead", IBV_WR_RDMA_READ, 256, 1, 700ms},
                                         Crowd{"16Writers", IBV_WR_RDMA_WRITE, 16, 1, 100ms},
                                         Crowd{"256QpsOfOneWriter", IBV_WR_RDMA_WRITE, 1, 256, 200ms},
                                         Crowd{"OneWriter", IBV_WR_RDMA_WRITE, 1, 1, 50ms},
                                         Crowd{"OneHostThatIsRead", IBV_WR_RDMA_READ, 1, 1, 50ms},
                                         Crowd{"OneDistantWriter", IBV_WR_RDMA_WRITE, 1, 16, 400ms, 500us}),
                         [](const auto& row) { return row.param.name; });

}  // namespace
}  // namespace verbena::test
