// What only epoll has: registrations that last, edges, one-shots and nesting.
#include <set>

#include "sockets/connection.hpp"
#include "sockets/forms.hpp"
#include "sockets/waits.hpp"

namespace verbena::test {
namespace {

// The server's epoll instance.
Epoll& the_epoll() {
  static Epoll epoll;
  return epoll;
}

struct Epolling : OnConnection {
  long control(int operation, std::uint32_t events = 0) const {
    return b([=](Socket& s) { return the_epoll().control(operation, s.fd, events); });
  }
  std::uint32_t events(int timeout_ms = 0) const {
    return b([=](Socket& s) { return the_epoll().events_of(s.fd, timeout_ms); });
  }
  void deliver(std::size_t size) const {
    const int before = b([](Socket& s) { return s.unread(); });
    a.send(size);
    b([=](Socket& s) { s.await_unread(before + size); });
  }
};
ON_BOTH_PATHS(Epolling);

TEST_P(Epolling, ALevelIsReportedWhileItLasts) {
  ASSERT_EQ(control(EPOLL_CTL_ADD, EPOLLIN | EPOLLRDHUP), 0);
  EXPECT_EQ(events(), 0);
  deliver(2);
  for (int left = 2; left > 0; --left) {
    EXPECT_EQ(events(), EPOLLIN);
    EXPECT_EQ(events(), EPOLLIN);
    b.receive(1);
  }
  EXPECT_EQ(events(), 0);
  expect_nothing_went_by_tcp();
  a.shutdown(SHUT_WR);
  EXPECT_EQ(events(kTimeoutMs), EPOLLIN | EPOLLRDHUP);
}

TEST_P(Epolling, AnEdgeIsReportedOnceForEachArrival) {
  ASSERT_EQ(control(EPOLL_CTL_ADD, EPOLLIN | EPOLLRDHUP | EPOLLET), 0);
  for (int arrival = 0; arrival < 3; ++arrival) {
    deliver(5);
    EXPECT_EQ(events(), EPOLLIN);
    EXPECT_EQ(events(), 0);
  }
  ASSERT_EQ(control(EPOLL_CTL_MOD, EPOLLIN | EPOLLRDHUP | EPOLLET), 0);
  EXPECT_EQ(events(), EPOLLIN);
  expect_nothing_went_by_tcp();
  a.shutdown(SHUT_WR);
  EXPECT_EQ(events(kTimeoutMs), EPOLLIN | EPOLLRDHUP);
  // The switch may hear of the repeated bytes and of the FIN one after the other.
  int extra_edges = 0;
  for (int call = 0; call < 10; ++call) extra_edges += events() != 0 ? 1 : 0;
  EXPECT_LE(extra_edges, is_switched() ? 1 : 0);
}

TEST_P(Epolling, RoomAfterAFullSocketIsAnEdge) {
  ASSERT_EQ(control(EPOLL_CTL_ADD, EPOLLOUT | EPOLLET), 0);
  EXPECT_EQ(events(), EPOLLOUT);
  EXPECT_EQ(events(), 0);
  for (int round = 0; round < 3; ++round) {
    a.receive(b([](Socket& s) { return s.fill(); }));
    EXPECT_EQ(events(kTimeoutMs), EPOLLOUT);
  }
}

TEST_P(Epolling, AOneShotIsSilentUntilItIsArmedAgain) {
  ASSERT_EQ(control(EPOLL_CTL_ADD, EPOLLIN | EPOLLONESHOT), 0);
  deliver(1);
  EXPECT_EQ(events(), EPOLLIN);
  deliver(1);
  EXPECT_EQ(events(), 0);
  a.close();
  b.await(POLLRDHUP);
  EXPECT_EQ(events(), 0);
  ASSERT_EQ(control(EPOLL_CTL_MOD, EPOLLIN | EPOLLONESHOT), 0);
  EXPECT_EQ(events(), EPOLLIN);
  EXPECT_EQ(events(), 0);
}

TEST_P(Epolling, ControlKnowsWhatHasBeenAdded) {
  EXPECT_EQ(control(EPOLL_CTL_MOD, EPOLLIN), -ENOENT);
  EXPECT_EQ(control(EPOLL_CTL_ADD, EPOLLIN), 0);
  EXPECT_EQ(control(EPOLL_CTL_ADD, EPOLLOUT), -EEXIST);
  EXPECT_EQ(events(), 0);
  EXPECT_EQ(control(EPOLL_CTL_MOD, EPOLLOUT), 0);
  EXPECT_EQ(events(), EPOLLOUT);
  EXPECT_EQ(control(EPOLL_CTL_DEL), 0);
  EXPECT_EQ(control(EPOLL_CTL_DEL), -ENOENT);
  deliver(1);
  EXPECT_EQ(events(), 0);
}

TEST_P(Epolling, ARegistrationFromBeforeTheConnectionStillHolds) {
  const Listener listener = client.listen();
  const Side early{server, server.run([=] {
                     const Socket s{checked(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)), {2}};
                     the_epoll().add(s.fd, EPOLLIN);
                     must(connect(s.fd, listener.address.get(), listener.address.length));
                     return s;
                   })};
  const Side accepted{client, client.run([=] { return Socket::accept_from(listener); })};
  const auto by_tcp = [](Socket& s) { return s.received_by_tcp(); };
  const auto transfer = [&] {
    accepted.send(1);
    early([](Socket& s) {
      EXPECT_EQ(the_epoll().events_of(s.fd, kTimeoutMs), EPOLLIN);
      s.receive(1);
    });
  };
  repeat_until_moved(transfer, [&] { return is_switched() ? early(by_tcp) : 0; });
  EXPECT_EQ(early([](Socket& s) { return the_epoll().control(EPOLL_CTL_MOD, s.fd, EPOLLOUT); }), 0);
  EXPECT_EQ(early([](Socket& s) { return the_epoll().events_of(s.fd); }), EPOLLOUT);
}

TEST_P(Epolling, ARegistrationLastsUntilTheLastDescriptorCloses) {
  ASSERT_EQ(control(EPOLL_CTL_ADD, EPOLLIN), 0);
  deliver(1);
  b([](Socket& s) {
    const int original = s.fd, copy = checked(dup(s.fd));
    s.close();
    EXPECT_EQ(the_epoll().events_of(original), EPOLLIN);
    close(copy);
    EXPECT_EQ(the_epoll().events_of(original), 0);
  });
}

TEST_P(Epolling, EachInstanceAndEachCopyOfOneReportsTheSocket) {
  ASSERT_EQ(control(EPOLL_CTL_ADD, EPOLLIN | EPOLLET), 0);
  deliver(1);
  b([](Socket& s) {
    const Epoll second, copy{os::Fd{dup(the_epoll().fd.get())}};
    second.add(s.fd, EPOLLIN | EPOLLET);
    EXPECT_EQ(second.events_of(s.fd), EPOLLIN);
    EXPECT_EQ(copy.events_of(s.fd), EPOLLIN);
    EXPECT_EQ(the_epoll().events_of(s.fd), 0);
  });
}

TEST_P(Epolling, AnInstanceIsReadableInsideEveryOtherWait) {
  ASSERT_EQ(control(EPOLL_CTL_ADD, EPOLLIN), 0);
  for (std::size_t form = 0; form < kWaitForms.size(); ++form) {
    SCOPED_TRACE(kWaitForms[form].name);
    const auto wait = [=](int timeout_ms) {
      return [=](Socket&) { return wait_by(form, the_epoll().fd.get(), POLLIN, timeout_ms); };
    };
    const auto waiting = b.block_in(wait(kTimeoutMs));
    a.send(1);
    EXPECT_EQ(waiting.get(), POLLIN);
    EXPECT_EQ(events(), EPOLLIN);
    EXPECT_EQ(b(wait(0)), POLLIN);
    b.receive(1);
    EXPECT_EQ(b(wait(0)), 0);
  }
}

TEST_P(Epolling, AnInstanceThatWasNestedWhileEmptyReportsThroughTwoLevels) {
  const auto waiting = b.block_in([](Socket& s) {
    const Epoll outer, middle;
    outer.add(middle.fd.get(), EPOLLIN);
    middle.add(the_epoll().fd.get(), EPOLLIN);
    the_epoll().add(s.fd, EPOLLIN);
    return outer.events_of(middle.fd.get(), kTimeoutMs);
  });
  a.send(1);
  EXPECT_EQ(waiting.get(), EPOLLIN);
}

TEST_P(Epolling, WithRoomForOneEventEveryReadyDescriptorGetsItsTurn) {
  const Connection second{client, server};
  if (is_switched()) second.move();
  second.b([](Socket& s) { the_epoll().add(s.fd, EPOLLOUT); });
  b([](Socket& s) {
    const Pipe pipe;
    the_epoll().add(s.fd, EPOLLOUT);
    the_epoll().add(pipe.writer.get(), EPOLLOUT);
    std::set<std::uint64_t> reported;
    for (int call = 0; call < 1000 && reported.size() < 3; ++call) {
      epoll_event event{};
      EXPECT_EQ(epoll_wait(the_epoll().fd.get(), &event, 1, 0), 1);
      reported.insert(std::uint64_t{event.data.u64});
    }
    EXPECT_EQ(reported.size(), 3);
  });
}

}  // namespace
}  // namespace verbena::test
