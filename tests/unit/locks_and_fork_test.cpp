#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <string>

#include "os/fork.hpp"
#include "support/checks.hpp"
#include "support/memory.hpp"

namespace verbena::test {
namespace {

// Whether `check` says true in a forked child.
bool holds_in_child(auto check) {
  const pid_t child = fork();
  if (child == 0) _exit(check() ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

TEST(Fork, RunsHandlersInTheOrderOfTheirRanksAndBack) {
  static std::string calls;
  static constexpr os::ForkHandler kInner{LockRank::port, [] { calls += "2"; }, [] { calls += "p"; },
                                          [] { calls += "c"; }};
  static constexpr os::ForkHandler kOuter{LockRank::rx_path, [] { calls += "1"; }, [] { calls += "P"; },
                                          [] { calls += "C"; }};
  EXPECT_TRUE(holds_in_child([] {  // So that no other test has them.
    for (const os::ForkHandler* handler : {&kInner, &kOuter, &kInner}) os::on_fork(*handler);
    return holds_in_child([] { return calls == "12cC"; }) && calls == "12pP";
  }));
}

TEST(Fork, LetsAChildCloseJustTheDescriptorsThatAreOwned) {
  const os::Fd owned = make_memfd(), kept = make_memfd();
  kept.keep_in_child();
  const int released = make_memfd().release();
  const int closed = make_memfd().get(), reused = dup(released);
  ASSERT_EQ(reused, closed);
  EXPECT_TRUE(holds_in_child([&] {
    os::close_descriptors_in_child();
    const auto is_still_open = [](int fd) { return fcntl(fd, F_GETFD) != -1; };
    return !is_still_open(owned.get()) && is_still_open(kept.get()) && is_still_open(released) && is_still_open(reused);
  }));
  close(released);
  close(reused);
}

#if defined(VERBENA_CHECK_LOCKS)
TEST(LockRanks, AllowOnlyTheirOrder) {
  Mutex<LockRank::send_queue> earlier, twin;
  Mutex<LockRank::completion_queue> later;
  const auto takes = [](auto& first, auto& second) {
    return holds_in_child([&] {
      const std::scoped_lock outer{first};
      const std::scoped_lock inner{second};
      return true;
    });
  };
  EXPECT_TRUE(takes(earlier, later));
  EXPECT_FALSE(takes(later, earlier));
  EXPECT_FALSE(takes(earlier, twin));
}
#endif

}  // namespace
}  // namespace verbena::test
