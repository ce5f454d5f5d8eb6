// What the RDMA CM reports when nobody answers. That takes over a minute, so the clock here is the state machine's.
#include "connections/two_hosts.hpp"
#include "rdmacm/event.hpp"

namespace verbena::test {
namespace {

using namespace std::chrono_literals;

class TimingOut : public testing::Test, public TwoHosts {
 protected:
  void expect_after(std::chrono::seconds about, SimulatedHost& host, rdma_cm_event_type type) {
    const cm::Instant start = now;
    do {
      expire(host);
    } while (heard.empty());
    EXPECT_EQ(std::chrono::round<std::chrono::seconds>(now - start), about);
    const auto event = rdmacm::translate(only_event<ib_cm::Timeout>(), 0);
    EXPECT_EQ(event->event, type);
    EXPECT_EQ(event->status, -ETIMEDOUT);
  }
};

TEST_F(TimingOut, AfterAReqIsUnreachable) {
  client_sends(req());
  expect_after(74s, client, RDMA_CM_EVENT_UNREACHABLE);
}

TEST_F(TimingOut, AfterASidrReqIsUnreachable) {
  client_sends(sidr_req());
  expect_after(66s, client, RDMA_CM_EVENT_UNREACHABLE);
}

TEST_F(TimingOut, AfterARepIsUnreachable) {
  to_server(req());
  server_sends(ib_cm::Rep{});
  expect_after(66s, server, RDMA_CM_EVENT_UNREACHABLE);
}

TEST_F(TimingOut, AfterADreqIsADisconnect) {
  connect(req());
  client_sends(ib_cm::Dreq{});
  expect_after(74s, client, RDMA_CM_EVENT_DISCONNECTED);
}

}  // namespace
}  // namespace verbena::test
