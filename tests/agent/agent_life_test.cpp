// How the agent starts, is replaced, and leaves.
#include <fcntl.h>
#include <gmock/gmock.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <list>
#include <random>
#include <set>
#include <sstream>

#include "agent_fuzz_target.hpp"
#include "fabric/rendezvous.hpp"
#include "node.hpp"

namespace verbena::test {
namespace {

namespace protocol = fabric::protocol;

std::string proc_file(pid_t pid, const std::string& name) {
  std::ostringstream text;
  text << std::ifstream{"/proc/" + std::to_string(pid) + "/" + name}.rdbuf();
  return text.str();
}

// Takes one of the agent's names, as a stranger could.
os::Fd squat(int counter) {
  const std::string name =
      "verbena/" + std::to_string(geteuid()) + "/agent" + std::to_string(counter) + "/" + fabric_of_this_test();
  sockaddr_un address{.sun_family = AF_UNIX};
  const socklen_t length = offsetof(sockaddr_un, sun_path) + 1 + name.copy(&address.sun_path[1], name.size());
  os::Fd taken{socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0)};
  must(bind(taken.get(), reinterpret_cast<sockaddr*>(&address), length));
  return taken;
}

TEST(AgentLife, ProcessesThatRaceEndUpInOneFabric) {
  constexpr int kProcesses = kSanitized ? 16 : 64;
  std::list<Child> processes;
  for (int i = 0; i < kProcesses; ++i) processes.emplace_back(std::vector{"VERBENA_FABRIC=" + fabric_of_this_test()});
  for (Child& process : processes) process.run([] {});
  std::vector<Child::Pending<int>> binds;
  for (Child& process : processes) binds.push_back(process.start([] { return error_of(Node::self().bind(5000)); }));
  std::multiset<int> outcomes;
  for (const auto& bind : binds) outcomes.insert(bind.get());
  EXPECT_EQ(outcomes.count(0), 1);
  EXPECT_EQ(outcomes.count(EADDRINUSE), kProcesses - 1);
}

TEST(AgentLife, InheritsNothingFromTheProcessThatStartsIt) {
  Child process{{"VERBENA_FABRIC=" + fabric_of_this_test()}};
  process.run([] {
    static std::atomic<int> interruptions;
    signal(SIGCHLD, [](int) { ++interruptions; });
    pthread_atfork([] { ++interruptions; }, nullptr, nullptr);
    std::array<int, 2> pipe_ends{};
    must(pipe(pipe_ends.data()));
    Node::self();
    close(pipe_ends[1]);
    pollfd reading{.fd = pipe_ends[0]};
    EXPECT_EQ(poll(&reading, 1, 0), 1) << "the agent holds the pipe open";
    EXPECT_EQ(waitpid(-1, nullptr, WNOHANG | __WALL), -1);
    EXPECT_EQ(interruptions, 0);
  });
  const pid_t agent = agent_of(fabric_of_this_test());
  EXPECT_EQ(getsid(agent), agent);
  EXPECT_EQ(proc_file(agent, "environ"), "");
  EXPECT_EQ(std::filesystem::read_symlink("/proc/" + std::to_string(agent) + "/cwd"), "/");
}

TEST(AgentLife, LeavesAfterTheLastProcess) {
  Member member;
  const pid_t agent = agent_of(fabric_of_this_test());
  ASSERT_NE(proc_file(agent, "cmdline"), "");
  member.kill();
  EXPECT_TRUE(eventually([&] { return proc_file(agent, "cmdline").empty(); }));
}

TEST(AgentLife, ItsSuccessorKnowsEveryPort) {
  Member holder, rival;
  const std::uint16_t port = holder.run([] { return must(Node::self().bind(0)).port; });
  for (int round = 0; round < 5; ++round) {
    kill_agent();
    EXPECT_EQ(rival.run([port] { return error_of(Node::self().bind(port)); }), EADDRINUSE);
  }
}

TEST(AgentLife, ItsSuccessorDoesNotDenyAStoppedProcess) {
  Member stopped, asker;
  const auto look_up = [slot = stopped.id().slot()] {
    return error_of(Node::self().session().open_process_file(slot));
  };
  stopped.stop();
  kill_agent();
  EXPECT_EQ(asker.run(look_up), EAGAIN);
  stopped.resume();
  EXPECT_TRUE(eventually([&] { return asker.run(look_up) == 0; }));
}

TEST(AgentLife, ItsSuccessorReportsADeathThatNoAgentSaw) {
  Member survivor, victim;
  survivor.run([slot = victim.id().slot()] { EXPECT_TRUE(Node::self().session().open_process_file(slot)); });
  survivor.stop();
  victim.stop();
  kill_agent();
  victim.kill();
  survivor.resume();
  EXPECT_TRUE(
      survivor.run([id = victim.id()] { return eventually([&] { return Node::self().has_heard_of_death(id); }); }));
}

TEST(AgentLife, IsFoundBehindNamesThatOthersHoldOrHeld) {
  std::vector<os::Fd> taken;
  taken.reserve(40);
  for (int counter = 0; counter < 40; ++counter) taken.push_back(squat(counter));
  Member first;
  first.run([] { EXPECT_TRUE(Node::self().bind(5000)); });
  taken[0].reset();
  EXPECT_EQ(Member{}.run([] { return error_of(Node::self().bind(5000)); }), EADDRINUSE);
}

TEST(AgentLife, ServesAFabricWhoseSlotNamesOthersHoldOrHeld) {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  if (files.rlim_max < 2 * shm::kSlotCount || setrlimit(RLIMIT_NOFILE, &files) != 0) GTEST_SKIP() << "too few files";
  std::map<std::uint32_t, os::Fd> taken;
  for (std::uint32_t count = 2; count < shm::kSlotCount; ++count) {
    fabric::SlotClaim claim = must(rendezvous_of(fabric_of_this_test())->claim_slot());
    taken[claim.process.slot()] = std::move(claim.holder);
  }
  Member first;
  first.run([] { EXPECT_TRUE(Node::self().bind(5000)); });

  taken.erase(first.id().slot());  // The only name that the next can get.
  Member second;
  EXPECT_NE(second.id().slot(), first.id().slot());
  EXPECT_EQ(second.run([] { return error_of(Node::self().bind(5000)); }), EADDRINUSE);
}

TEST(AgentLife, LeavesNothingBehindWhateverItIsTold) {
  std::mt19937 random{1};
  unsigned served = 0;
  for (int round = 0; round < 100; ++round) {
    std::vector<std::uint8_t> input;
    for (int step = 0; step < 100; ++step) {
      input.insert(input.end(), {static_cast<std::uint8_t>(random()), static_cast<std::uint8_t>(random()), 4});
      input[input.size() - 1] <<= random() % 5;
      // Small numbers, so that messages name each other's handles.
      std::generate_n(std::back_inserter(input), int{input.back()},
                      [&] { return random() % 4 == 0 ? random() % 3 : 0; });
    }
    served += fuzz_agent(input);
  }
  EXPECT_GT(served, 1000U);
}

TEST(AgentLife, AnAgentOfAnotherVersionIsNamed) {
  const os::Fd listening = must(rendezvous_of(fabric_of_this_test())->claim_agent());
  Child child{{"VERBENA_FABRIC=" + fabric_of_this_test()}};
  const auto joined =
      child.start([] { return error_of(fabric::Session::join(*config::Settings::from_environment())); });
  fabric::Channel channel;
  ASSERT_TRUE(eventually([&] {
    channel = fabric::Channel{os::Fd{accept(listening.get(), nullptr, nullptr)}};
    return static_cast<bool>(channel);
  }));
  ASSERT_TRUE(channel.send(protocol::Hello{shm::layout_version() + 1}, fabric::Channel::Wait::yes));
  EXPECT_EQ(joined.get(), EPROTO);
}

TEST(AgentLife, SurvivesNonsense) {
  Member member;
  const pid_t agent = agent_of(fabric_of_this_test());
  std::mt19937 random{1};
  for (int round = 0; round < 2000; ++round) {
    const fabric::Channel channel = must(rendezvous_of(fabric_of_this_test())->connect_to_agent());
    std::array<std::uint32_t, 8> packet{};
    std::ranges::generate(packet, std::ref(random));
    packet[0] %= std::variant_size_v<protocol::Message> + 1;
    send(channel.fd(), packet.data(), 4 * (1 + random() % packet.size()), MSG_NOSIGNAL);
  }
  EXPECT_EQ(agent_of(fabric_of_this_test()), agent);
  member.run([] { EXPECT_TRUE(Node::self().bind(5000)); });
}

}  // namespace
}  // namespace verbena::test
