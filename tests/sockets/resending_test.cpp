// A reset, a death or a hand-over comes just as the writer resends a segment over TCP.
#include <sys/syscall.h>

#include "sockets/connection.hpp"
#include "sockets/held_call.hpp"

namespace verbena::test {
namespace {

// The server has 1000 bytes unread in its ring, and nothing else is left to repeat.
struct Resending : OnMovedConnection {
  void SetUp() override {
    constexpr std::size_t kCreditStep = 64 * kKiB;  // A read of this much gives credit for all so far.
    for (const auto& [writer, reader] : {std::pair{&a, &b}, std::pair{&b, &a}}) {
      writer->send(kCreditStep);
      ASSERT_EQ(reader->try_receive(kCreditStep), long{kCreditStep});
    }
    a.send(1000);
    if (!HeldCall{client.pid()}.is_allowed()) GTEST_SKIP() << "ptrace cannot be used here";
  }

  template <class Work>
  auto hold_at(long call, const Side& side, const Work& work) {
    const int fd = side([](Socket& s) { return s.fd; });
    held.emplace(side.process.pid());
    const auto pending = side.start(work);
    held->run_until(call, fd);
    return pending;
  }
  auto hold_before_resend() {
    return hold_at(SYS_sendto, a, [](Socket& s) { shutdown(s.fd, SHUT_WR); });
  }
  void hand_over() const {
    b([](Socket&) { EXPECT_EQ(exit_status_of(in_fork([] {})), 0); });
  }

  std::optional<HeldCall> held;
};

// The kernel reports a reset once, to whichever call comes first.
TEST_F(Resending, AResetThatMeetsItIsStillReported) {
  b.send(500);
  const auto ending = hold_before_resend();
  b.close();
  held.reset();
  ending.get();
  a.receive(500);
  EXPECT_EQ(a.try_receive(1, 0), -ECONNRESET);
  EXPECT_EQ(a.try_receive(1, 0), 0);
}

// Resending would race with the reset, and could hide that from poll and SO_ERROR.
TEST_F(Resending, IsLeftOutForAReaderThatCloses) {
  const auto sent = [](Socket& s) { return s.sent_by_tcp(); };
  const std::uint64_t before = a(sent);
  const auto closing = hold_at(SYS_close, b, [](Socket& s) { s.close(); });
  EXPECT_TRUE(eventually([&] { return client.log().find("returned") != std::string::npos; }));
  EXPECT_EQ(a(sent), before);
  held.reset();
  closing.get();
  EXPECT_EQ(a.try_receive(1, 0), -ECONNRESET);
}

TEST_F(Resending, AHandOverKeepsWhatADeadWriterDidNotRepeat) {
  std::ignore = hold_before_resend();
  client.kill();
  b.await(POLLRDHUP);
  hand_over();
  b.receive(1000);
}

TEST_F(Resending, AWriterThatDiesAfterTheHandOverDoesNotEndTheStreamEarly) {
  std::ignore = hold_before_resend();
  hand_over();
  client.kill();
  EXPECT_THAT(b.try_receive(1000, 0), testing::AnyOf(1000, -ECONNRESET));
}

}  // namespace
}  // namespace verbena::test
