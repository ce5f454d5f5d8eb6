// The library is a good guest in its program: across fork and exec, at scale, when idle, and in what it prints.
#include <sys/resource.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "local/owner.hpp"
#include "os/mapping.hpp"
#include "support/stderr.hpp"

namespace verbena::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

std::string output_of(const char* command) {
  const std::unique_ptr<FILE, int (*)(FILE*)> pipe{must(popen(command, "r")), pclose};
  std::string output;
  for (int c = 0; (c = std::fgetc(pipe.get())) != EOF;) output += static_cast<char>(c);
  return output;
}

std::filesystem::directory_iterator threads_of(pid_t pid) {
  return std::filesystem::directory_iterator{"/proc/" + std::to_string(pid) + "/task"};
}

TEST(Fork, SystemAndExecLeaveTheParentWorking) {
  for (const bool fork_init : {false, true}) {
    Child{}.run([fork_init] {
      if (fork_init) must(ibv_fork_init());
      EXPECT_EQ(ibv_is_fork_initialized(), IBV_FORK_UNNEEDED);
      Owner owner;
      const std::span memory{owner.node().region(), 64 * kKiB};
      const std::array<std::function<void()>, 3> departures{[&] { in_forked_child([&] { Pattern{7}.fill(memory); }); },
                                                            [] {
                                                              in_forked_child([] {
                                                                execlp("true", "true", nullptr);
                                                                ADD_FAILURE();
                                                              });
                                                            },
                                                            [] { EXPECT_EQ(std::system("true"), 0); }};
      for (const auto& depart : departures) {
        const std::string before = owner.here.bytes(0, memory.size());
        depart();
        EXPECT_TRUE(owner.here.bytes(0, memory.size()) == before);
        EXPECT_TRUE(owner.shares(owner.here.card.region, memory));
        EXPECT_TRUE(delivers(owner.here, owner.there));
        EXPECT_TRUE(delivers(owner.there, owner.here));
      }
    });
  }
}

void expect_dead(const End& end) {
  const Node& node = end.node();
  ibv_wc completion{};
  EXPECT_EQ(end.try_post(end.request(IBV_WR_RDMA_WRITE)), EIO);
  EXPECT_EQ(end.try_receive({}), EIO);
  EXPECT_EQ(end.modify({.qp_state = IBV_QPS_ERR}, IBV_QP_STATE), EIO);
  EXPECT_LT(ibv_poll_cq(node.recv_cq.get(), 1, &completion), 0);
  EXPECT_EQ(ibv_req_notify_cq(node.recv_cq.get(), 0), EIO);
  EXPECT_EQ(refusal(ibv_alloc_pd(node.context.get())), EIO);
  EXPECT_EQ(refusal(ibv_reg_mr(node.pd.get(), node.region(), 64, 0)), EIO);
}

TEST(Fork, LeavesTheChildDeadObjectsThatItMayDestroy) {
  for (const Service& service : {kRc, kRcEx, kUdSrq}) {
    std::optional pair = connected(service.options);
    pair->a.receive(5);
    EXPECT_EQ(pair->b.perform(pair->b.request(IBV_WR_SEND)), IBV_WC_SUCCESS);
    in_forked_child([&] {
      expect_dead(pair->a);
      const End destroyed_here = std::move(pair->a);
    });
    EXPECT_THAT(pair->a.received(), Completes(5));
    EXPECT_TRUE(pair->b.is_untouched());
    EXPECT_TRUE(delivers(pair->a, pair->b));
  }
}

TEST(Fork, LetsTheChildOpenTheDeviceAfresh) {
  End parent{kUd.options};
  parent.aim_at(parent);
  parent.advance_to(IBV_QPS_RTS);
  parent.receive();
  in_forked_child([&] {
    auto [a, b] = connected(kUd.options, nullptr);
    EXPECT_TRUE(delivers(a, b));
    a.aim_at(parent);
    EXPECT_EQ(a.perform(a.request(IBV_WR_SEND)), IBV_WC_SUCCESS);
  });
  EXPECT_THAT(parent.received(), Completes(kReceiveId));
}

TEST(Fork, IsSafeWhileAnotherThreadIsInsideAVerb) {
  if (kSanitized) GTEST_SKIP() << "the sanitizer's allocator may stay locked in the child";
  Owner::run(kAuto, [](Owner& owner) {
    std::optional<End> inherited{std::in_place};
    const std::jthread busy{[&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        auto [a, b] = connected({}, nullptr);
        EXPECT_TRUE(delivers(a, b));
      }
    }};
    for (int i = 0; i < 30; ++i) {
      in_forked_child([&] {
        alarm(kTimeout.count());
        inherited.reset();
        const Node fresh;
      });
    }
    EXPECT_TRUE(delivers(owner.here, owner.there));
  });
}

TEST(Teardown, MayFreeABufferWithUnpolledMessagesBeforeItsRegion) {
  Owner::run(kNever, [](Owner& owner) {
    std::optional<Pages> buffer{64 * kKiB};
    const Region region = owner.expose(buffer->span());
    must(owner.here.try_receive({kReceiveId, {region.sge(0, 100)}}));
    EXPECT_EQ(owner.there.perform(owner.there.request(IBV_WR_SEND)), IBV_WC_SUCCESS);
    buffer.reset();
    owner.here.move_to(IBV_QPS_RESET);
    owner.withdraw(region);
  });
}

TEST(Exec, InheritsNoDescriptor) {
  Child{}.run([] {
    const std::string before = output_of("ls /proc/self/fd");
    Child peer;
    auto [a, b] = connected({.memfd = true}, &peer);
    b.run([](Node& node) { must(ibv_req_notify_cq(node.recv_cq.get(), 0)); });
    EXPECT_TRUE(delivers(a, b));
    EXPECT_EQ(a.perform(a.request(IBV_WR_RDMA_WRITE, 20'000)), IBV_WC_SUCCESS);
    EXPECT_EQ(output_of("ls /proc/self/fd"), before);
  });
}

TEST(Descriptors, DoNotPileUpAsContextsAndPeersComeAndGo) {
  Child{}.run([] {
    const auto meet_a_peer = [] {
      Child peer;
      auto [a, b] = connected({.memfd = true}, &peer);
      EXPECT_TRUE(delivers(a, b));
      EXPECT_TRUE(delivers(b, a));
    };
    const auto count = [] { return std::distance(std::filesystem::directory_iterator{"/proc/self/fd"}, {}); };
    meet_a_peer();
    const auto before = count();
    for (int i = 0; i < 10; ++i) meet_a_peer();
    EXPECT_TRUE(eventually([&] { return count() <= before; })) << count() << " after " << before;
  });
}

TEST(Scale, TenThousandQpsAndAHundredThousandRegionsNeedFewDescriptors) {
  Owner::run(kAuto, [](Owner& owner) {
    constexpr std::size_t kQps = 10'000, kRegions = 100'000;
    const rlimit limit{1024, 1024};
    must(setrlimit(RLIMIT_NOFILE, &limit));
    std::vector<End> ends;
    ends.reserve(kQps);
    const std::uint64_t kib_before = status_field("/proc/self", "VmRSS");
    for (std::size_t i = 0; i < kQps / 2; ++i) {
      const Pair pair = connect_siblings(owner.here, owner.here);
      ends.insert(ends.end(), {pair.a, pair.b});
    }
    if (!kSanitized) {
      EXPECT_LE(status_field("/proc/self", "VmRSS") - kib_before, 16 * kQps);
    }
    const Pages pages{kRegions * os::page_size()};
    std::vector<Owned<ibv_mr>> regions;
    for (std::size_t at = 0; at < pages.size(); at += os::page_size()) {
      regions.push_back(own(ibv_reg_mr(owner.node().pd.get(), pages.data() + at, os::page_size(), kFullAccess)));
    }
    for (std::size_t i = 0; i < kQps; i += 2) ASSERT_TRUE(delivers(ends[i], ends[i + 1]));
    for (std::size_t i = 0; i < kRegions; i += 997) {
      ASSERT_TRUE(owner.shares(Region::of(regions[i].get()), pages.span().subspan(i * os::page_size(), 100)));
    }
  });
}

TEST(Idle, ConnectedProgramsNeverWakeUp) {
  Process first{kOwnerCopies}, second{kOwnerCopies};
  auto [a, b] = connected({}, &first, &second);
  a.post(a.request(IBV_WR_SEND));  // Starts a timer, which must not outlive its need.
  b.receive();
  EXPECT_THAT(a.sent(), Completes(kRequestId));
  EXPECT_EQ(a.perform(a.request(IBV_WR_RDMA_WRITE, 20'000)), IBV_WC_SUCCESS);
  const auto switches = [&] {
    std::uint64_t total = 0;
    for (const pid_t pid : {first.pid(), second.pid()}) {
      for (const auto& thread : threads_of(pid)) {
        total += status_field(thread, "voluntary_ctxt_switches") + status_field(thread, "nonvoluntary_ctxt_switches");
      }
    }
    return total;
  };
  EXPECT_TRUE(eventually([&] {
    const std::uint64_t before = switches();
    return !eventually([&] { return std::this_thread::sleep_for(25 * kQuiet), switches() != before; },
                       std::chrono::milliseconds{1200});
  }));
}

TEST(ServiceThread, TakesNoSignalOfTheProgram) {
  Child child;
  const End end{{}, &child};
  int others = 0;
  for (const auto& thread : threads_of(child.pid())) {
    if (thread.path().filename() == std::to_string(child.pid())) continue;
    ++others;
    const std::uint64_t blocked = status_field(thread, "SigBlk", 16);
    for (const int signal : {SIGINT, SIGTERM, SIGALRM, SIGUSR1, SIGCHLD}) EXPECT_EQ(blocked >> (signal - 1) & 1, 1U);
  }
  EXPECT_EQ(others, 1);
}

auto IsOneMessage() { return AllOf(StartsWith("verbena: "), testing::MatchesRegex("[^\n]*\n  [^\n]*\n")); }

TEST(Reasons, OfARefusedCallTakeOneMessageWithTheNumbers) {
  Owner::run(kAuto, [](Owner& owner) {
    ibv_context* context = owner.node().context.get();
    const std::string limit = std::to_string(query_device(context).max_cqe);
    EXPECT_THAT(
        stderr_of([&] { EXPECT_EQ(refusal(ibv_create_cq(context, 987'654'321, nullptr, nullptr, 0)), EINVAL); }),
        AllOf(IsOneMessage(), HasSubstr("ibv_create_cq"), HasSubstr("987654321"), HasSubstr(limit)));
    Request request = owner.here.request(IBV_WR_SEND, 4321);
    request.flags |= IBV_SEND_INLINE;
    EXPECT_THAT(stderr_of([&] { EXPECT_EQ(owner.here.try_post(request), ENOMEM); }),
                AllOf(IsOneMessage(), HasSubstr("ibv_post_send"), HasSubstr("4321"), HasSubstr("64")));
  });
}

TEST(Reasons, OfAFailedRequestTakeOneMessageAndItsFlushesNone) {
  Owner::run(kAuto, [](Owner& owner) {
    const End& here = owner.here;
    EXPECT_EQ(stderr_of([&] { EXPECT_TRUE(delivers(here, owner.there)); }), "");
    Request write = here.request(IBV_WR_RDMA_WRITE, 4321);
    write.remote_address += here.options.size - 100;
    const std::string rkey = (std::ostringstream{} << std::hex << write.rkey).str();
    EXPECT_THAT(stderr_of([&] {
                  EXPECT_EQ(here.perform(write), IBV_WC_REM_ACCESS_ERR);
                  EXPECT_EQ(here.perform(write), IBV_WC_WR_FLUSH_ERR);
                }),
                AllOf(IsOneMessage(), HasSubstr("REM_ACCESS_ERR"), HasSubstr("4321"), HasSubstr(rkey)));
  });
}

}  // namespace
}  // namespace verbena::test
