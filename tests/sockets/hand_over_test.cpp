// A connection changes hands in mid-stream, and no byte is lost, doubled or reordered.
#include <fcntl.h>

#include "sockets/connection.hpp"
#include "sockets/inheritance.hpp"
#include "sockets/waits.hpp"

namespace verbena::test {
namespace {

// The server lends its end of a connection that has moved.
struct HandOver : OnMovedConnection, testing::WithParamInterface<std::size_t> {
  void SetUp() override {
    if (!method().is_available()) GTEST_SKIP() << method().name << " cannot be used here";
  }
  static const HandOverMethod& method() { return hand_over_methods()[GetParam()]; }
  static auto lending(Turn turn) {
    return [turn, index = GetParam()](Socket& s) { return lend(index, s, turn); };
  }
};
INSTANTIATE_TEST_SUITE_P(, HandOver, testing::Range(std::size_t{0}, hand_over_methods().size()),
                         [](const auto& row) { return hand_over_methods()[row.param].name; });

TEST_P(HandOver, UnreadBytesReachTheInheritorAndWhatItLeavesReachesTheOwner) {
  a.send(50'000);
  b.receive(1000);
  b.send(30'000);
  ASSERT_EQ(b(lending({.receives = 40'000, .sends = 20'000})), 0);
  b.receive(9000);
  b.send(5);
  a.receive(50'005);
  connection.round_trip();
}

TEST_P(HandOver, AFullConnectionLosesNothing) {
  const auto fill = [](Socket& s) { return s.fill(); };
  const std::size_t to_server = a(fill), to_client = b(fill);
  ASSERT_EQ(b(lending({.receives = to_server})), 0);
  a.receive(to_client);
  connection.round_trip();
}

TEST_P(HandOver, BothEndsChangeHandsAtOnce) {
  a.send(200'000);
  b.send(200'000);
  const auto other_end = a.start(lending({.receives = 200'000, .sends = 100}));
  EXPECT_EQ(b(lending({.receives = 200'000, .sends = 100})), 0);
  EXPECT_EQ(other_end.get(), 0);
  a.receive(100);
  b.receive(100);
}

TEST_P(HandOver, APeerThatStreamsBothWaysNoticesNothing) {
  constexpr std::size_t kRounds = 4, kOwn = 700'001, kLent = 300'007;
  const auto streaming = a.start([](Socket& s) { s.exchange(kRounds * (kOwn + kLent)); });
  for (std::size_t round = 0; round < kRounds; ++round) {
    b([](Socket& s) { s.exchange(kOwn); });
    ASSERT_EQ(b(lending({kLent, kLent})), 0);
  }
  streaming.get();
}

TEST_P(HandOver, BytesFromBeforeAHalfCloseArrive) {
  a.send(5000);
  a.shutdown(SHUT_WR);
  EXPECT_EQ(b(lending({.receives = 5000})), 0);
  EXPECT_EQ(b.try_receive(1, 0), 0);
}

TEST_P(HandOver, BytesOfADeadPeerArrive) {
  a.send(5000);
  client.kill();
  EXPECT_EQ(b(lending({.receives = 5000})), 0);
  EXPECT_EQ(b.try_receive(1, 0), 0);
}

constexpr auto kReadInChildAndParent = [](Socket& s) {
  EXPECT_EQ(exit_status_of(in_fork([&] { s.receive(400); })), 0);
  s.incoming.start += 400;
  s.receive(600);
};

using Inheritance = OnConnection;
ON_BOTH_PATHS(Inheritance);

TEST_P(Inheritance, TheChildOfAServerThatForksAndClosesMovesTheConnectionAgain) {
  const auto echoing = a.start([](Socket& s) { return s.echo(); });
  b([switched = is_switched()](Socket& s) {
    s.send(100);
    const pid_t child = in_fork([&] {
      s.receive(100);
      if (switched) s.move_with_echo();
    });
    s.close();
    EXPECT_EQ(exit_status_of(child), 0);
  });
  EXPECT_EQ(echoing.get(), 0);
}

TEST_P(Inheritance, AChildThatLeavesTheSocketAloneDoesNotDisturbIt) {
  a.send(1000);
  b([](Socket& s) {
    const Epoll epoll;
    epoll.add(s.fd, EPOLLIN | EPOLLET);
    EXPECT_EQ(exit_status_of(in_fork([&] { s.close(); })), 0);
    EXPECT_EQ(exit_status_of(in_fork([] {})), 0);
    EXPECT_EQ(epoll.events_of(s.fd, kTimeoutMs), EPOLLIN);
    s.receive(1000);
  });
  move_if_switched();
}

TEST_P(Inheritance, AChildAndItsParentShareTheBytesOfADeadPeer) {
  a.send(1000);
  client.kill();
  b(kReadInChildAndParent);
  EXPECT_EQ(b.try_receive(1, 0), 0);
}

TEST_P(Inheritance, ForkDoesNotWaitForASilentPeer) {
  a.send(1000);
  client.stop();
  EXPECT_EQ(b([](Socket&) { return exit_status_of(in_fork([] {})); }), 0);
  client.resume();
  b.receive(1000);
  connection.round_trip();
}

TEST_P(Inheritance, BytesOfAPeerThatIsSilentAtTheForkAndThenDiesAreNotLost) {
  a.send(1000);
  client.stop();
  EXPECT_EQ(b([](Socket&) { return exit_status_of(in_fork([] {})); }), 0);
  client.kill();
  b(kReadInChildAndParent);
  // The peer dies with bytes unread that the hand-over has repeated, and for those its kernel resets.
  EXPECT_THAT(b.try_receive(1, 0), testing::AnyOf(0, is_switched() ? -ECONNRESET : 0));
}

TEST_P(Inheritance, BytesOfASilentPeerCanBeReadAfterAForkOnceItGoesOn) {
  a.send(1000);
  client.stop();
  EXPECT_EQ(b([](Socket&) { return exit_status_of(in_fork([] {})); }), 0);
  client.resume();
  b(kReadInChildAndParent);
  connection.round_trip();
}

// Were that peer then killed, the new program would take the end of the stream for the end of the bytes.
TEST_P(Inheritance, AnExecFindsTheBytesOfASilentPeerInTheKernelOrAReset) {
  a.send(1000);
  client.stop();
  const int error = b([](Socket& s) {
    EXPECT_EQ(exit_status_of(in_fork([&] {
                checked(dup(s.fd));
                must(execl("/bin/true", "true", nullptr));
              })),
              0);
    int pending = 0;
    socklen_t size = sizeof pending;
    must(getsockopt(s.fd, SOL_SOCKET, SO_ERROR, &pending, &size));
    return pending;
  });
  client.resume();
  EXPECT_EQ(error, is_switched() ? ECONNRESET : 0);
}

TEST_P(Inheritance, AParentReadsWhileItsChildWrites) {
  const auto streaming = a.start([](Socket& s) { s.exchange(4 * kMiB); });
  b([](Socket& s) {
    const pid_t child = in_fork([&] { s.send(4 * kMiB); });
    s.receive(4 * kMiB);
    EXPECT_EQ(exit_status_of(child), 0);
  });
  streaming.get();
}

TEST_P(Inheritance, OtherThreadsStreamOnWhileOneForks) {
  const auto streaming = a.start([](Socket& s) { s.exchange(16 * kMiB); });
  b([](Socket& s) {
    auto own = std::async(std::launch::async, [&] { s.exchange(16 * kMiB); });
    while (own.wait_for(std::chrono::milliseconds{3}) != std::future_status::ready) {
      EXPECT_EQ(exit_status_of(in_fork([] {})), 0);
    }
    own.get();
  });
  streaming.get();
}

TEST_P(Inheritance, AChildFindsItsHeapWhole) {
  b([](Socket& s) {
    const std::string bytes = s.outgoing.bytes(kMiB);
    EXPECT_EQ(write(s.fd, bytes.data(), bytes.size()), kMiB);
    EXPECT_EQ(exit_status_of(in_fork([&] { must(s.outgoing.is_in(bytes) ? 0 : EFAULT); })), 0);
  });
  a.receive(kMiB);
}

TEST_P(Inheritance, AFailedExecLosesNothing) {
  a.send(1000);
  b([](Socket& s) {
    must(fcntl(s.fd, F_SETFD, 0));
    EXPECT_EQ(outcome(execl("/nonexistent", "nothing", nullptr)), -ENOENT);
    s.receive(1000);
  });
  connection.round_trip();
}

TEST_P(Inheritance, DprintfKeepsItsPlaceInTheStream) {
  a([](Socket& s) {
    EXPECT_EQ(write(s.fd, "one ", 4), 4);
    EXPECT_EQ(dprintf(s.fd, "%d ", 2), 2);
    EXPECT_EQ(write(s.fd, "three", 5), 5);
  });
  const std::string text = b([](Socket& s) {
    std::string bytes(11, '\0');
    checked(recv(s.fd, bytes.data(), bytes.size(), MSG_WAITALL));
    return bytes;
  });
  EXPECT_EQ(text, "one 2 three");
}

constexpr std::array<int (*)(const char*, char* const*), 9> kExecs{
    [](const char* path, char* const* v) { return execv(path, v); },
    [](const char* path, char* const* v) { return execvp(path, v); },
    [](const char* path, char* const* v) { return execve(path, v, environ); },
    [](const char* path, char* const* v) { return execvpe(path, v, environ); },
    [](const char* path, char* const* v) { return execveat(AT_FDCWD, path, v, environ, 0); },
    [](const char* path, char* const* v) { return fexecve(open(path, O_RDONLY), v, environ); },
    [](const char* path, char* const* v) { return execl(path, path, v[1], v[2], v[3], v[4], v[5], v[6], v[7], v[8]); },
    [](const char* path, char* const* v) { return execlp(path, path, v[1], v[2], v[3], v[4], v[5], v[6], v[7], v[8]); },
    [](const char* path, char* const* v) {
      return execle(path, path, v[1], v[2], v[3], v[4], v[5], v[6], v[7], v[8], environ);
    },
};

TEST_P(Inheritance, EveryExecTakesAlongAConnectionThatThisVeryProcessHasMoved) {
  for (std::size_t exec = 0; exec < kExecs.size(); ++exec) {
    SCOPED_TRACE(exec);
    const auto work = [exec](Socket& s) {
      must(fcntl(s.fd, F_SETFD, 0));
      const InheritorCommand command{s, {.receives = kLeftUnread}, std::to_string(s.fd)};
      must(kExecs[exec](command.path(), command.arguments()));
    };
    EXPECT_EQ(status_of_client(client, server, GetParam(), work), 0);
  }
}

}  // namespace
}  // namespace verbena::test
