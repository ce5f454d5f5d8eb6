// A process confines itself, or leaves its namespaces, when its connection has moved.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "sockets/connection.hpp"

namespace verbena::test {
namespace {

// Kills the process for any call but those that these tests make themselves.
std::vector<sock_filter> strict_filter() {
  std::vector<sock_filter> steps{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  for (const unsigned number : {SYS_sendto, SYS_recvfrom, SYS_ppoll, SYS_close, SYS_brk, SYS_exit_group}) {
    steps.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1));
    steps.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  }
  steps.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS));
  return steps;
}

constexpr std::array<long (*)(const sock_fprog*), 4> kConfiners{
    [](const sock_fprog* p) -> long { return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, p); },
    [](const sock_fprog* p) { return syscall(SYS_prctl, PR_SET_SECCOMP, SECCOMP_MODE_FILTER, p); },
    [](const sock_fprog* p) { return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, p); },
    [](const sock_fprog* p) { return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, p); },
};

void converse_with_echo(Socket& s) {
  const auto receive = [&s](long size) { must(s.try_receive(size, MSG_WAITALL) == size ? 0 : EIO); };
  receive(kLeftUnread);
  for (int trip = 0; trip < 200; ++trip) {
    checked(s.try_send(100));
    pollfd entry{.fd = s.fd, .events = POLLIN};
    checked(ppoll(&entry, 1, nullptr, nullptr));
    receive(100);
  }
  s.close();
}

struct Sandbox : testing::TestWithParam<Path> {
  void SetUp() override {
    if (kSanitized) GTEST_SKIP() << "the sanitizers make calls, and start threads, of their own";
  }
  template <class Work>
  int status_of(const Work& work) {
    return status_of_client(client, server, GetParam(), work);
  }
  Process client{GetParam()}, server{GetParam()};
};
ON_BOTH_PATHS(Sandbox);

TEST_P(Sandbox, AFilterMeetsNoCallOfTheSwitchs) {
  for (std::size_t confiner = 0; confiner < kConfiners.size(); ++confiner) {
    SCOPED_TRACE(confiner);
    const auto work = [confiner](Socket& s) {
      std::vector<sock_filter> steps = strict_filter();
      const sock_fprog program{static_cast<unsigned short>(steps.size()), steps.data()};
      must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
      checked(kConfiners[confiner](&program));
      converse_with_echo(s);
      std::exit(0);
    };
    EXPECT_EQ(status_of(work), 0);
  }
}

TEST_P(Sandbox, StrictModeMeetsNone) {
  if (prctl(PR_GET_SECCOMP) != 0) GTEST_SKIP() << "a process that has a filter cannot enter strict mode";
  const auto work = [](Socket& s) {
    std::array<char, kLeftUnread> bytes{};
    must(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT));
    long count = 0;
    while (count < std::ssize(bytes)) count += checked(read(s.fd, &bytes[count], bytes.size() - count));
    syscall(SYS_exit, s.incoming.is_in(bytes) ? 0 : 1);
  };
  EXPECT_EQ(status_of(work), 0);
}

TEST_P(Sandbox, AProbeForSeccompLeavesTheConnectionWhereItIs) {
  const auto work = [switched = GetParam() == Path::Switched](Socket& s) {
    s.receive(kLeftUnread);
    must(outcome(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, nullptr)) == -EFAULT ? 0 : EINVAL);
    if (switched) s.move_with_echo();
  };
  EXPECT_EQ(status_of(work), 0);
}

// The kernel refuses that to a process with more than one thread.
TEST_P(Sandbox, AUserNamespaceCanBeEntered) {
  if (exit_status_of(in_fork([] { _exit(unshare(CLONE_NEWUSER)); })) != 0) GTEST_SKIP() << "this host allows none";
  const auto work = [](Socket& s) {
    must(unshare(CLONE_NEWUSER));
    converse_with_echo(s);
  };
  EXPECT_EQ(status_of(work), 0);
}

TEST_P(Sandbox, AClonedChildFindsTheUnreadBytes) {
  const auto work = [](Socket& s) {
    const Pages stack{kMiB};
    const auto body = [](void* socket) { return converse_with_echo(*static_cast<Socket*>(socket)), 0; };
    must(exit_status_of(checked(clone(body, stack.data() + stack.size(), SIGCHLD, &s))));
  };
  EXPECT_EQ(status_of(work), 0);
}

}  // namespace
}  // namespace verbena::test
