// What a program does just while the switch's own thread moves its connection, or takes it back to TCP.
#include "sockets/connection.hpp"

namespace verbena::test {
namespace {

constexpr int kMovesToRace = 100;
constexpr std::chrono::milliseconds kAboutAMove{4};

template <class Step>
void repeat_for(std::chrono::nanoseconds time, const Step& step) {
  for (const auto end = std::chrono::steady_clock::now() + time; std::chrono::steady_clock::now() < end;) step();
}

struct MidMove : testing::Test {
  Process client{Path::Switched}, server{Path::Switched};
  Listener listener = server.listen();

  Socket connect() {
    return client.run([address = listener.address] { return Socket::connect_to(address); });
  }
};

TEST_F(MidMove, ASocketThatIsMadeNonBlockingDoesNotBlock) {
  for (int count = 0; count < kMovesToRace; ++count) {
    const Socket connected = connect();
    const Socket accepted = server.run([from = listener] {
      start_watchdog();
      Socket s = Socket::accept_from(from);
      repeat_for(kAboutAMove, [&] {
        s.set_blocking(true);
        s.set_blocking(false);
        EXPECT_EQ(s.try_receive(1, 0), -EAGAIN);
      });
      return s;
    });
    const Connection connection{client, server, {connected, accepted}};
    connection.move();
    connection.a.close();
    connection.b.close();
  }
}

TEST_F(MidMove, BytesThatTcpRepeatsAreNeverCountedAsUnread) {
  for (int count = 0; count < kMovesToRace; ++count) {
    const Connection connection{client, server};
    connection.move();
    const auto counting = connection.b.start([](Socket& s) {
      repeat_for(kAboutAMove, [&] { EXPECT_EQ(s.unread(), 0); });
      s.close();
    });
    connection.a.close();
    counting.get();
  }
}

// The peer would take that FIN for a sign of death, since no control word has announced it.
TEST_F(MidMove, AHalfCloseCallsTheMoveOff) {
  const Socket connected = connect();
  client.stop();
  const Socket accepted = server.run([from = listener] {
    const Socket s = Socket::accept_from(from);
    must(shutdown(s.fd, SHUT_WR));
    return s;
  });
  client.resume();
  const Connection connection{client, server, {connected, accepted}};
  const auto sending = connection.a.start([](Socket& s) {
    repeat_for(10 * kAboutAMove, [&] { s.send(1000); });
    s.close();
    return s.outgoing.start;
  });
  EXPECT_EQ(connection.b([](Socket& s) { return s.receive_to_the_end(); }), 0);
  EXPECT_EQ(connection.b([](Socket& s) { return s.incoming.start; }), sending.get());
  connection.b.close();
  EXPECT_THAT(server.log(), testing::ContainsRegex(R"("closed".*"moves":0,)"));
}

TEST_F(MidMove, APollThatAlsoWaitsForAStoppedPeerSeesTheBytes) {
  Process stopped{Path::Switched};
  const Connection held{client, stopped};
  held.move();
  held.b.send(1000);
  stopped.stop();
  const pid_t poller = held.a([address = listener.address](Socket& s) {
    return in_fork([&] {
      Socket fresh = Socket::connect_to(address);
      std::array<pollfd, 2> both{{{.fd = s.fd, .events = POLLIN}, {.fd = fresh.fd, .events = POLLIN}}};
      if (poll(both.data(), both.size(), kTimeoutMs) != 1) give_up("poll did not report the bytes");
      fresh.receive(10);
    });
  });
  EXPECT_TRUE(eventually([&] { return is_asleep(poller); }));
  server.run([from = listener] {
    Socket s = Socket::accept_from(from);
    std::this_thread::sleep_for(25 * kAboutAMove);
    s.send(10);
  });
  EXPECT_EQ(client.run([=] { return exit_status_of(poller); }), 0);
  stopped.kill();
}

}  // namespace
}  // namespace verbena::test
