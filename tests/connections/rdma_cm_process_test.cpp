// The RDMA CM between processes that are killed, exit, fork or just sit there.
#include <sys/wait.h>

#include <filesystem>
#include <fstream>

#include "connections/rdma_cm_side.hpp"
#include "support/child.hpp"

namespace verbena::test {
namespace {

using namespace std::chrono_literals;

class Processes : public testing::Test {
 protected:
  std::uint16_t connect_to_child() {
    const std::uint16_t port = there([](Side& s) { return s.listen(); });
    here.connect({"127.0.0.1", port});
    there([](Side& s) { s.take_request(), s.accept(); });
    here.expect(RDMA_CM_EVENT_ESTABLISHED);
    there([](Side& s) { s.expect(RDMA_CM_EVENT_ESTABLISHED); });
    return port;
  }
  void have_child_connect() {
    there([port = here.listen()](Side& s) { s.connect({"127.0.0.1", port}); });
    here.take_request();
  }

  // One line for each thread of the child, which changes whenever the thread runs.
  std::vector<std::string> context_switches() const {
    std::vector<std::string> threads;
    for (const auto& task : std::filesystem::directory_iterator{"/proc/" + std::to_string(child.pid()) + "/task"}) {
      std::ifstream status{task.path() / "status"};
      threads.emplace_back();
      for (std::string line; std::getline(status, line);) {
        if (line.find("ctxt_switches") != std::string::npos) threads.back() += line;
      }
    }
    return threads;
  }

  Child child;
  Remote<Side> there{&child};
  Side here;
};

TEST_F(Processes, AKilledServerDisconnectsAndFreesItsPort) {
  const std::uint16_t port = connect_to_child();
  child.kill();
  here.expect(RDMA_CM_EVENT_DISCONNECTED);
  EXPECT_EQ(here.listen({"127.0.0.1", port}), port);
}

TEST_F(Processes, AKilledClientDisconnects) {
  have_child_connect();
  here.accept();
  there([](Side& s) { s.expect(RDMA_CM_EVENT_ESTABLISHED); });
  child.kill();
  here.expect(RDMA_CM_EVENT_ESTABLISHED);
  here.expect(RDMA_CM_EVENT_DISCONNECTED);
}

TEST_F(Processes, AClientKilledBeforeItHasHeardTheAcceptanceRejects) {
  have_child_connect();
  child.stop();
  here.accept();
  child.kill();
  here.expect(RDMA_CM_EVENT_REJECTED, 4);
}

TEST_F(Processes, AServerKilledWhileADreqWaitsEndsTheDisconnect) {
  connect_to_child();
  child.stop();
  must(rdma_disconnect(here.id.get()));
  child.kill();
  here.expect(RDMA_CM_EVENT_DISCONNECTED);
}

TEST_F(Processes, ARefusalArrivesThoughItsSenderEndsAtOnce) {
  here.connect({"127.0.0.1", there([](Side& s) { return s.listen(); })});
  there([](Side& s) { s.take_request(), must(rdma_reject(s.id.get(), pattern(148).data(), 148)); });
  child.kill();
  EXPECT_EQ(here.expect(RDMA_CM_EVENT_REJECTED, 28).private_data, pattern(148));
}

TEST_F(Processes, AConnectedOneHasOnlyTheServiceThreadAndSleeps) {
  if (kSanitized) GTEST_SKIP() << "a sanitizer may have threads of its own";
  connect_to_child();
  EXPECT_EQ(context_switches().size(), 2);
  EXPECT_TRUE(eventually([this] {
    const std::vector<std::string> before = context_switches();
    std::this_thread::sleep_for(200ms);
    return context_switches() == before;
  }));
}

TEST_F(Processes, AForkedChildStartsAfreshAndLeavesItsParentsConnectionAlone) {
  if (kSanitized) GTEST_SKIP() << "sanitizers do not support fork in a program with threads";
  const std::uint16_t port = connect_to_child();
  const pid_t forked = fork();
  if (forked == 0) {
    rdma_cm_event* event = nullptr;
    const bool dead = errno_of(rdma_disconnect(here.id.get())) == EACCES &&
                      errno_of(rdma_get_cm_event(here.channel, &event)) == EACCES;
    rdma_destroy_ep(here.id.release());
    Side fresh;
    fresh.connect({"127.0.0.1", port});
    _exit(dead && fresh.has_event(kTimeout) ? 0 : 1);
  }
  there([](Side& s) { must(rdma_destroy_id(s.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id)); });
  int status = -1;
  ASSERT_EQ(waitpid(forked, &status, 0), forked);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(Traffic::send(here.id->qp, 8), IBV_WC_SUCCESS);
  EXPECT_EQ(there([](Side& s) { return s.receive(); }), 8);
  EXPECT_FALSE(there([](Side& s) { return s.has_event(); }));
}

TEST_F(Processes, AServerTrimsTheDepthsToItsDeviceOnlyInAnAcceptThatLeavesThemOpen) {
  Child small{{"VERBENA_LIMITS=max_qp_rd_atom=2"}};
  const Remote<Side> server{&small};
  here.connect({"127.0.0.1", server([](Side& s) { return s.listen(); })}, {{.initiator_depth = 8}});
  server([](Side& s) {
    s.take_request();
    EXPECT_EQ(Transition(s.id.get(), IBV_QPS_RTR).max_dest_rd_atomic, 8);
    s.accept();
  });
  EXPECT_EQ(here.expect(RDMA_CM_EVENT_ESTABLISHED).param.conn.initiator_depth, 2);
}

TEST_F(Processes, AClientFailsIfTheServerGrantsMoreThanItsDeviceHas) {
  Child small{{"VERBENA_LIMITS=max_qp_init_rd_atom=2"}};
  const Remote<Side> client{&small};
  client([port = here.listen()](Side& s) { s.connect({"127.0.0.1", port}); });
  here.take_request();
  here.accept({{.responder_resources = 8}});
  client([](Side& s) { s.expect(RDMA_CM_EVENT_CONNECT_ERROR, -1); });
}

CmId synchronous_endpoint(int flags) {
  const rdma_addrinfo hints{.ai_flags = flags};
  rdma_addrinfo* info = nullptr;
  must(rdma_getaddrinfo("127.0.0.1", "7471", &hints, &info));
  ibv_qp_init_attr attributes{.cap = Traffic::kCapacity};
  rdma_cm_id* id = nullptr;
  must(rdma_create_ep(&id, info, nullptr, &attributes));
  rdma_freeaddrinfo(info);
  return CmId{id};
}

TEST_F(Processes, SynchronousCallsWaitAndTurnStatusesIntoErrno) {
  EXPECT_EQ(errno_of(rdma_connect(synchronous_endpoint(0).get(), nullptr)), ECONNREFUSED);
  there([](Side& s) { s.listener = synchronous_endpoint(RAI_PASSIVE), must(rdma_listen(s.listener.get(), 0)); });
  const auto served = there.start([](Side& s) {
    rdma_cm_id* id = nullptr;
    must(rdma_get_request(s.listener.get(), &id));
    s.id.reset(id);
    EXPECT_EQ(id->event->event, RDMA_CM_EVENT_CONNECT_REQUEST);
    must(rdma_accept(id, nullptr));
    EXPECT_EQ(id->event->event, RDMA_CM_EVENT_ESTABLISHED);
    must(rdma_disconnect(id));
  });
  const CmId id = synchronous_endpoint(0);
  must(rdma_connect(id.get(), nullptr));
  must(rdma_disconnect(id.get()));
  EXPECT_EQ(id->event->event, RDMA_CM_EVENT_DISCONNECTED);
  served.get();
}

}  // namespace
}  // namespace verbena::test
