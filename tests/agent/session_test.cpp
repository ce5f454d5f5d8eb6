// What the processes of a fabric can ask of each other through the agent.
#include <gmock/gmock.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <csignal>
#include <numeric>

#include "node.hpp"
#include "os/mapping.hpp"

namespace verbena::test {
namespace {

using fabric::GroupMust;
using fabric::GroupName;
using shm::Presence;

constexpr GroupName kGroup{.kind = GroupName::Kind::multicast, .key = {1}};

fabric::Session& session() { return Node::self().session(); }

const Presence* map_presence(std::uint32_t slot) {
  const os::Fd file = must(session().open_process_file(slot));
  return reinterpret_cast<Presence*>(must(os::Mapping::shared(file.get(), 0, sizeof(Presence))).release());
}

TEST(Session, OpensTheFileOfAStoppedProcessAndSeesItDie) {
  Member watcher, other;
  other.stop();
  const Presence* presence = watcher.run([id = other.id(), pid = other.pid()] {
    const Presence* mapped = map_presence(id.slot());
    EXPECT_EQ(mapped->id, id);
    EXPECT_EQ(mapped->pid, pid);
    EXPECT_TRUE(mapped->is_alive());
    return mapped;
  });
  other.kill();
  watcher.run([presence, id = other.id()] {
    EXPECT_TRUE(eventually([&] { return Node::self().has_heard_of_death(id); }));
    EXPECT_FALSE(presence->is_alive());
    EXPECT_EQ(error_of(session().open_process_file(id.slot())), ESRCH);
  });
}

TEST(Session, TheKernelMarksADeathWhileTheAgentIsStopped) {
  Member watcher, other;
  const Presence* presence = watcher.run([id = other.id()] { return map_presence(id.slot()); });
  const pid_t agent = agent_of(fabric_of_this_test());
  ASSERT_NE(agent, 0);
  kill(agent, SIGSTOP);
  other.kill();
  const bool is_alive = watcher.run([presence] { return presence->is_alive(); });
  kill(agent, SIGCONT);
  EXPECT_FALSE(is_alive);
}

TEST(Session, LendsAFileUntilItIsWithdrawn) {
  Member owner, peer;
  owner.run([] {
    os::Fd file{memfd_create("lent", 0)};
    must(ftruncate(file.get(), 12345));
    EXPECT_TRUE(session().share_file(7, std::move(file), false));
  });
  const auto size_or_error = [id = owner.id()]() -> off_t {
    const auto file = session().open_shared_file(id, 7);
    return file ? lseek(file->get(), 0, SEEK_END) : -error_of(file);
  };
  EXPECT_EQ(peer.run(size_or_error), 12345);
  kill_agent();
  EXPECT_EQ(peer.run(size_or_error), 12345);
  owner.run([] { session().unshare_file(7); });
  EXPECT_EQ(peer.run(size_or_error), -ENOENT);
}

TEST(Session, GroupsFollowTheirMembers) {
  Member first, second;
  const auto epoch = [] { return session().presence().multicast_epoch.load(); };
  const std::uint32_t before = second.run(epoch);
  first.run([] {
    EXPECT_EQ(error_of(session().enter_group(kGroup, 0, GroupMust::exist)), ENOENT);
    for (std::uint32_t member = 0; member < 300; ++member) {
      EXPECT_TRUE(session().enter_group(kGroup, member, member == 0 ? GroupMust::not_exist : GroupMust::exist));
    }
    session().leave_group(kGroup, 299);
  });
  EXPECT_NE(second.run(epoch), before);
  kill_agent();
  second.run([] {
    EXPECT_EQ(error_of(session().enter_group(kGroup, 1000, GroupMust::not_exist)), EEXIST);
    std::vector<std::uint32_t> expected(299);
    std::iota(expected.begin(), expected.end(), 0);
    EXPECT_EQ(must(session().group_members(kGroup)), expected);
  });
  first.kill();
  second.run([] { EXPECT_THAT(must(session().group_members(kGroup)), testing::IsEmpty()); });
}

// The holder's sockets stay open in another process, so no event tells the agent of its death.
TEST(Session, AReapedProcessIsDeadInEveryAnswer) {
  Member holder, asker;
  const pid_t child = holder.run([] {
    EXPECT_TRUE(Node::self().bind(5000));
    EXPECT_TRUE(session().enter_group(kGroup, 1, GroupMust::nothing));
    EXPECT_TRUE(session().share_file(7, os::Fd{memfd_create("lent", 0)}, false));
    const auto pid = static_cast<pid_t>(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0));
    const timespec timeout{.tv_sec = kTimeout.count()};
    if (pid == 0) syscall(SYS_exit, syscall(SYS_nanosleep, &timeout, nullptr));
    return pid;
  });
  ASSERT_GT(child, 0);
  holder.kill();
  asker.run([id = holder.id()] {
    EXPECT_THAT(must(session().group_members(kGroup)), testing::IsEmpty());
    EXPECT_EQ(error_of(session().open_shared_file(id, 7)), ENOENT);
    EXPECT_EQ(error_of(session().open_process_file(id.slot())), ESRCH);
    EXPECT_TRUE(Node::self().bind(5000));
  });
  kill(child, SIGKILL);
}

TEST(Session, AListingIsOfOneMoment) {
  static constexpr std::uint32_t kMembers = 1000;
  Member changer, lister;
  changer.run([] {
    for (std::uint32_t member = 0; member < kMembers; ++member) {
      EXPECT_TRUE(session().enter_group(kGroup, member, GroupMust::nothing));
    }
  });
  // The members are always a run of kMembers numbers, or of one more.
  const auto sliding = changer.start([] {
    for (std::uint32_t first = 0; first < kMembers; ++first) {
      EXPECT_TRUE(session().enter_group(kGroup, first + kMembers, GroupMust::nothing));
      session().leave_group(kGroup, first);
    }
  });
  do {
    ASSERT_THAT(lister.run([] { return must(session().group_members(kGroup)).size(); }),
                testing::AnyOf(kMembers, kMembers + 1));
  } while (!sliding.ready());
  sliding.get();
}

TEST(Session, APortIsFreeAsSoonAsItsHolderIsDead) {
  Member first, second;
  first.run([] { EXPECT_TRUE(Node::self().bind(5000)); });
  second.run([pid = first.pid()] {
    const auto lease = Node::self().bind(5000);
    ASSERT_EQ(error_of(lease), EADDRINUSE);
    EXPECT_EQ(lease.error().text(), "port 5000 of 127.0.0.1 is taken by pid " + std::to_string(pid));
  });
  first.kill();
  second.run([] { EXPECT_TRUE(Node::self().bind(5000)); });
}

TEST(Session, RefusesAForeignAddressAndAPrivilegedPort) {
  if (geteuid() == 0) GTEST_SKIP() << "root may bind any port";
  Member member;
  member.run([] {
    EXPECT_EQ(error_of(Node::self().bind(5000, IpAddress::ipv4(192, 0, 2, 99))), EADDRNOTAVAIL);
    EXPECT_EQ(error_of(Node::self().bind(1023)), EACCES);
    EXPECT_TRUE(Node::self().bind(1024, IpAddress::ipv4(127, 9, 9, 9)));
  });
}

TEST(Session, FabricsDoNotSeeEachOther) {
  Member here, there{fabric_of_this_test() + "-other"};
  const auto bind = [] { return error_of(Node::self().bind(5000)); };
  const auto guid = [] { return Node::self().port().ca_guid(); };
  EXPECT_EQ(here.run(bind), 0);
  EXPECT_EQ(there.run(bind), 0);
  EXPECT_NE(here.run(guid), there.run(guid));
  EXPECT_EQ(here.run(guid), Member{}.run(guid));
}

TEST(Session, SaysWhenTheLimitOnFileSizeIsTooLow) {
  Child{}.run([] {
    const rlimit limit{1 << 20, 1 << 20};
    must(setrlimit(RLIMIT_FSIZE, &limit));
    EXPECT_EQ(error_of(fabric::Session::join({})), EFBIG);
  });
}

}  // namespace
}  // namespace verbena::test
