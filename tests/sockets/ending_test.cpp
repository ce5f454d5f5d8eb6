// Half-close, close, reset, linger, exit and crash.
#include <csignal>

#include "sockets/connection.hpp"
#include "sockets/forms.hpp"
#include "sockets/inheritance.hpp"

namespace verbena::test {
namespace {

constexpr short kBroken = POLLIN | POLLOUT | POLLRDHUP | POLLHUP | POLLERR;

using Ending = OnConnection;
ON_BOTH_PATHS(Ending);

TEST_P(Ending, AHalfClosedConnectionCarriesTheOtherWay) {
  a.send(1000);
  a.shutdown(SHUT_WR);
  EXPECT_EQ(a.try_send(1), -EPIPE);
  b.await(POLLRDHUP);
  EXPECT_EQ(b.try_receive(2000), 1000);
  EXPECT_EQ(b.try_receive(2000), 0);
  b.send(5000);
  a.receive(5000);
  b.shutdown(SHUT_WR);
  EXPECT_EQ(a.try_receive(1, 0), 0);
  EXPECT_EQ(a.readiness(), kBroken & ~POLLERR);
}

TEST_P(Ending, ShutdownForReadingGivesWhatHasComeAndThenTheEnd) {
  a.send(10);
  b([](Socket& s) { s.await_unread(10); });
  b.shutdown(SHUT_RD);
  EXPECT_EQ(b.try_receive(100, 0), 10);
  EXPECT_EQ(b.try_receive(100, 0), 0);
  EXPECT_EQ(b.readiness(), POLLIN | POLLOUT | POLLRDHUP);
}

TEST_P(Ending, CloseDoesNotWaitForASilentPeerAndLosesNothing) {
  server.stop();
  const std::size_t sent = a([](Socket& s) { return s.fill(); });
  a.close();
  server.resume();
  b.receive(sent);
  EXPECT_EQ(b.try_receive(1, 0), 0);
}

TEST_P(Ending, WhatWasWrittenBeforeACrashArrives) {
  const std::size_t sent = a([](Socket& s) { return s.fill(); });
  client.kill();
  b.receive(sent);
  EXPECT_EQ(b.try_receive(1, 0), 0);
}

TEST_P(Ending, ACrashInMidStreamLeavesNoGapAndNoWrongByte) {
  std::ignore = a.start([](Socket& s) { s.send(1024 * kGiB); });
  b.receive(2 * kMiB);
  const auto receiving = b.start([](Socket& s) { return s.receive_to_the_end(); });
  client.kill();
  EXPECT_EQ(receiving.get(), 0);
}

TEST_P(Ending, WhatWasWrittenBeforeExitArrives) {
  std::optional<Process> brief{GetParam()};
  std::optional<Connection> ended{std::in_place, *brief, server};
  if (is_switched()) ended->move();
  const std::size_t sent = ended->a([](Socket& s) { return s.fill(); });
  const Side reader{server, ended->b([](Socket& s) { return s; })};
  ended.reset();
  brief.reset();
  reader.receive(sent);
  EXPECT_EQ(reader.try_receive(1, 0), 0);
}

TEST_P(Ending, ACrashWakesAReader) {
  const auto receiving = b.block_in([](Socket& s) { return s.try_receive(1, 0); });
  client.kill();
  EXPECT_EQ(receiving.get(), 0);
}

TEST_P(Ending, ACrashWakesAWriter) {
  b([](Socket& s) { s.fill(); });
  const auto sending = b.block_in([](Socket& s) {
    long result = 1;
    while (result > 0) result = s.try_send(kMiB, MSG_NOSIGNAL);
    return result;
  });
  client.kill();
  EXPECT_THAT(sending.get(), testing::AnyOf(-ECONNRESET, -EPIPE));
}

TEST_P(Ending, AWriterThatNeverReadsLearnsOfACrash) {
  client.kill();
  EXPECT_TRUE(eventually([&] { return b.try_send(1) == -EPIPE; }));
}

TEST_P(Ending, ClosingWithUnreadBytesResets) {
  b.send(10);
  a.await(POLLIN);
  a.close();
  b.await(0);
  EXPECT_EQ(b.readiness(), kBroken);
  EXPECT_EQ(b.try_receive(1), -ECONNRESET);
  EXPECT_EQ(b.try_receive(1), 0);
  EXPECT_EQ(b.try_send(1), -EPIPE);
}

TEST_P(Ending, ACrashWithUnreadBytesResets) {
  b.send(10);
  a.receive(9);
  client.kill();
  EXPECT_EQ(b.try_receive(1, 0), -ECONNRESET);
  EXPECT_EQ(b.try_receive(1, 0), 0);
}

TEST_P(Ending, ACrashAfterReadingAllIsTheEndOfTheStream) {
  b.send(10);
  a.receive(10);
  a.send(1);
  client.kill();
  b.receive(1);
  EXPECT_EQ(b.try_receive(1, 0), 0);
}

// These bytes go before the move. A reset that the switch made in the kernel would drop them.
TEST_P(Ending, TheResetOfACrashIsReportedOnceAndLosesNoByteBeforeIt) {
  for (const int asker : {0, 1, 2, 3}) {
    SCOPED_TRACE(asker);
    Process victim{GetParam()};
    const Connection other{victim, server};
    other.a.send(100);
    const auto to_client = [&] {
      other.b.send(10);
      other.a.receive(10);
    };
    repeat_until_moved(to_client, [&] { return is_switched() ? other.carried_by_tcp() : 0; });
    other.b.send(10);
    victim.kill();
    other.b.await(0);
    EXPECT_NE(other.b.readiness() & POLLERR, 0);
    if (asker == 3) {
      EXPECT_EQ(other.b([](Socket& s) { return lend_to_plain_program(s, {.receives = 101}); }), ECONNRESET);
      continue;
    }
    if (asker == 0) other.b([](Socket& s) { EXPECT_EQ(s.take_error(), ECONNRESET); });
    if (asker == 1) other.b([](Socket& s) { EXPECT_EQ(s.try_send(1), -ECONNRESET); });
    other.b.receive(100);
    EXPECT_EQ(other.b.try_receive(1), asker == 2 ? -ECONNRESET : 0);
    EXPECT_EQ(other.b.readiness() & POLLERR, 0);
    EXPECT_EQ(other.b.try_send(1), -EPIPE);
  }
}

TEST_P(Ending, AResetComesAfterTheBytesBeforeIt) {
  a.send(100);
  b([](Socket& s) { s.await_unread(100); });
  a([](Socket& s) { s.reset(); });
  b.await(0);
  EXPECT_EQ(b.try_receive(1000), 100);
  EXPECT_EQ(b.try_receive(1000), -ECONNRESET);
}

TEST_P(Ending, LingeringEndsWhenItsTimeIsUpAndTheBytesStillArrive) {
  const std::size_t sent = a([](Socket& s) {
    const std::size_t size = s.fill();
    s.set_option(SOL_SOCKET, SO_LINGER, linger{.l_onoff = 1, .l_linger = 1});
    s.close();
    return size;
  });
  b.receive(sent);
  EXPECT_EQ(b.try_receive(1, 0), 0);
}

// Over a wire the switch borrows the option for as long as a write is not acknowledged.
TEST_P(Ending, ALingerThatIsSetWhileThePeerIsStoppedHolds) {
  server.stop();
  a.send(10);
  a([](Socket& s) { s.set_option(SOL_SOCKET, SO_LINGER, linger{.l_onoff = 1, .l_linger = 7}); });
  server.resume();
  b.receive(10);
  connection.round_trip();
  const auto seconds = [](Socket& s) {
    linger value{};
    socklen_t size = sizeof value;
    must(getsockopt(s.fd, SOL_SOCKET, SO_LINGER, &value, &size));
    return value.l_onoff != 0 ? value.l_linger : -1;
  };
  EXPECT_TRUE(eventually([&] { return a(seconds) == 7; })) << a(seconds);
}

TEST_P(Ending, TheSecondWriteToAClosedPeerRaisesSigpipeUnlessAskedNotTo) {
  a.close();
  b([](Socket& s) {
    count_signal(SIGPIPE);
    s.await(POLLRDHUP);
    EXPECT_EQ(s.try_send(1, 0), 1);
    s.await(0);
    for (std::size_t form = 0; form < kSendForms.size(); ++form) {
      SCOPED_TRACE(kSendForms[form].name);
      EXPECT_EQ(send_by(form, s, 1), -EPIPE);
      EXPECT_EQ(take_signal_count(), 1);
      if (!kSendForms[form].takes_flags) continue;
      EXPECT_EQ(send_by(form, s, 1, MSG_NOSIGNAL), -EPIPE);
      EXPECT_EQ(take_signal_count(), 0);
    }
  });
}

}  // namespace
}  // namespace verbena::test
