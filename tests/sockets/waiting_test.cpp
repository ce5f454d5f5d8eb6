// poll, select and epoll; time-outs and signals.
#include <sys/eventfd.h>

#include "sockets/connection.hpp"
#include "sockets/forms.hpp"
#include "sockets/waits.hpp"

namespace verbena::test {
namespace {

using namespace std::chrono_literals;

template <class Work>
std::chrono::nanoseconds duration_of(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::steady_clock::now() - start;
}

struct Waiting : OnConnection {
  static void for_each_form(const std::function<void(std::size_t)>& check) {
    for (std::size_t form = 0; form < kWaitForms.size(); ++form) {
      SCOPED_TRACE(kWaitForms[form].name);
      check(form);
    }
  }
  void interrupt_server() const { must(kill(server.pid(), SIGUSR1)); }
};
ON_BOTH_PATHS(Waiting);

TEST_P(Waiting, ASleeperWakesForBytes) {
  for_each_form([&](std::size_t form) {
    const auto waiting = b.block_in([=](Socket& s) { return wait_by(form, s.fd, POLLIN, kTimeoutMs); });
    a.send(1);
    EXPECT_EQ(waiting.get(), POLLIN);
    EXPECT_EQ(b([=](Socket& s) { return wait_by(form, s.fd, POLLIN | POLLOUT, 0); }), POLLIN | POLLOUT);
    b.receive(1);
    EXPECT_EQ(b([=](Socket& s) { return wait_by(form, s.fd, POLLIN | POLLOUT, 0); }), POLLOUT);
  });
  expect_nothing_went_by_tcp();
}

TEST_P(Waiting, ASleeperWakesForRoom) {
  b([](Socket& s) { s.set_option(SOL_SOCKET, SO_SNDBUF, 100'000); });
  for_each_form([&](std::size_t form) {
    const std::size_t sent = b([](Socket& s) { return s.fill(); });
    const auto waiting = b.start([=](Socket& s) { return wait_by(form, s.fd, POLLOUT, kTimeoutMs); });
    server.await_sleep();
    a.receive(sent);
    EXPECT_EQ(waiting.get(), POLLOUT);
  });
}

TEST_P(Waiting, ASleeperWakesForTheEnd) {
  for_each_form([&](std::size_t form) {
    const Connection other{client, server};
    if (is_switched()) other.move();
    const auto waiting = other.b.block_in([=](Socket& s) { return wait_by(form, s.fd, POLLIN, kTimeoutMs); });
    other.a.close();
    EXPECT_EQ(waiting.get(), POLLIN);
    EXPECT_EQ(other.b.try_receive(1), 0);
  });
}

TEST_P(Waiting, SocketsAndOtherDescriptorsAreReportedTogether) {
  a.send(1);
  b.await(POLLIN);
  for_each_form([&](std::size_t form) {
    b([=](Socket& s) {
      const Pipe silent;
      const os::Fd ready{eventfd(1, EFD_CLOEXEC)};
      Wait wait{{{silent.reader.get(), POLLIN}, {s.fd, POLLIN}, {ready.get(), POLLIN}}, kTimeoutMs};
      EXPECT_EQ(kWaitForms[form].call(wait), 2);
      EXPECT_EQ(wait.entries[0].revents, 0);
      EXPECT_EQ(wait.entries[1].revents, POLLIN);
      EXPECT_EQ(wait.entries[2].revents, POLLIN);
    });
  });
}

TEST_P(Waiting, AnotherDescriptorEndsTheSleep) {
  const Listener listener = server.listen();
  for_each_form([&](std::size_t form) {
    const auto waiting = b.block_in([=](Socket& s) {
      Wait wait{{{s.fd, POLLIN}, {listener.fd, POLLIN}}, kTimeoutMs};
      EXPECT_EQ(kWaitForms[form].call(wait), 1);
      EXPECT_EQ(wait.entries[1].revents, POLLIN);
      Socket::accept_from(listener).close();
    });
    Socket::connect_to(listener.address).close();
    waiting.get();
  });
}

TEST_P(Waiting, ATimeOutIsWaitedOut) {
  for_each_form([&](std::size_t form) {
    b([=](Socket& s) { EXPECT_GE(duration_of([&] { EXPECT_EQ(wait_by(form, s.fd, POLLIN, 5), 0); }), 5ms); });
  });
}

TEST_P(Waiting, SelectLeavesTheTimeThatIsLeft) {
  b([](Socket& s) {
    fd_set readable{};
    FD_SET(s.fd, &readable);
    timeval timeout{0, 2000};
    EXPECT_EQ(select(s.fd + 1, &readable, nullptr, nullptr, &timeout), 0);
    EXPECT_FALSE(FD_ISSET(s.fd, &readable));
    EXPECT_EQ(timeout.tv_usec, 0);
  });
}

TEST_P(Waiting, ClosedAndNegativeDescriptorsAreTreatedAsUsual) {
  b([](Socket& s) {
    constexpr int kClosed = 60;
    close(checked(dup2(STDERR_FILENO, kClosed)));
    std::array<pollfd, 3> entries{{{s.fd, POLLOUT}, {kClosed, POLLIN}, {-1, POLLIN, POLLIN}}};
    EXPECT_EQ(poll(entries.data(), entries.size(), kTimeoutMs), 2);
    EXPECT_EQ(entries[1].revents, POLLNVAL);
    EXPECT_EQ(entries[2].revents, 0);
    fd_set writable{};
    FD_SET(s.fd, &writable);
    FD_SET(kClosed, &writable);
    EXPECT_EQ(outcome(select(FD_SETSIZE, nullptr, &writable, nullptr, nullptr)), -EBADF);
  });
}

TEST_P(Waiting, ASignalInterruptsEveryWaitEvenIfCallsRestart) {
  server.run([] { count_signal(SIGUSR1, SA_RESTART); });
  for_each_form([&](std::size_t form) {
    const auto waiting = b.block_in([=](Socket& s) { return wait_by(form, s.fd, POLLIN, kTimeoutMs); });
    interrupt_server();
    EXPECT_EQ(waiting.get(), -EINTR);
  });
}

TEST_P(Waiting, AMaskLetsAPendingSignalIn) {
  for_each_form([&](std::size_t form) {
    if (!kWaitForms[form].takes_mask) return;
    b([=](Socket& s) {
      sigset_t blocked{}, none{};
      sigaddset(&blocked, SIGUSR1);
      count_signal(SIGUSR1);
      must(pthread_sigmask(SIG_BLOCK, &blocked, nullptr));
      must(kill(getpid(), SIGUSR1));
      EXPECT_EQ(take_signal_count(), 0);
      EXPECT_EQ(wait_by(form, s.fd, POLLIN, kTimeoutMs, &none), -EINTR);
      EXPECT_EQ(take_signal_count(), 1);
    });
  });
}

TEST_P(Waiting, ASignalInterruptsAReadUnlessCallsRestart) {
  const auto read_one = [](Socket& s) { return s.try_receive(1, 0); };
  server.run([] { count_signal(SIGUSR1); });
  const auto interrupted = b.block_in(read_one);
  interrupt_server();
  EXPECT_EQ(interrupted.get(), -EINTR);

  server.run([] { count_signal(SIGUSR1, SA_RESTART); });
  const auto restarted = b.block_in(read_one);
  interrupt_server();
  server.await_sleep();
  a.send(1);
  EXPECT_EQ(restarted.get(), 1);
  EXPECT_EQ(server.run([] { return take_signal_count(); }), 2);
}

TEST_P(Waiting, AnInterruptedCallReturnsWhatItHasCarried) {
  server.run([] { count_signal(SIGUSR1, SA_RESTART); });
  a.send(10);
  b([](Socket& s) { s.await_unread(10); });
  const auto receiving = b.block_in([](Socket& s) { return s.try_receive(20, MSG_WAITALL); });
  interrupt_server();
  EXPECT_EQ(receiving.get(), 10);

  constexpr long kTooMuch = 16 * kMiB;
  const auto sending = b.start([](Socket& s) { return s.try_send(kTooMuch, 0); });
  a.await(POLLIN);
  ASSERT_TRUE(eventually([&] {
    interrupt_server();
    return sending.ready();
  }));
  const long sent = sending.get();
  ASSERT_THAT(sent, testing::AllOf(testing::Gt(0), testing::Lt(kTooMuch)));
  a.receive(sent);
  connection.round_trip();
}

TEST_P(Waiting, TheSocketsOwnTimeOutsEndItsCalls) {
  const long sent = b([](Socket& s) {
    s.set_option(SOL_SOCKET, SO_RCVTIMEO, timeval{0, 30'000});
    s.set_option(SOL_SOCKET, SO_SNDTIMEO, timeval{0, 30'000});
    EXPECT_GE(duration_of([&] { EXPECT_EQ(s.try_receive(1, 0), -EAGAIN); }), 15ms);  // The kernel counts in ticks.
    long total = 0, result = 0;
    while ((result = s.try_send(kMiB, 0)) > 0) total += result;
    EXPECT_EQ(result, -EAGAIN);
    return total;
  });
  a.receive(sent);
}

TEST_P(Waiting, ALongWaitCostsNoProcessorTime) {
  b([](Socket& s) {
    const std::clock_t before = std::clock();
    EXPECT_EQ(s.readiness(POLLIN, 200), 0);
    EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 10);
  });
}

}  // namespace
}  // namespace verbena::test
