// When a connection moves, when it does not, and what the log says of it.
#include <liburing.h>
#include <sys/syscall.h>

#include <list>

#include "sockets/connection.hpp"

namespace verbena::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

TEST(Moving, HappensForEachFamilyAndForEveryLocalAddress) {
  Process client{Path::Switched}, server{Path::Switched};
  Connection{client, server, "127.0.0.9"}.move();
  Connection{client, server, "::ffff:127.0.0.1", "127.0.0.1"}.move();
  Connection{client, server, "127.0.0.1", "::ffff:127.0.0.1"}.move();
  const Address six = Address::of("::1");
  const os::Fd probe{socket(AF_INET6, SOCK_STREAM, 0)};
  if (bind(probe.get(), six.get(), six.length) != 0) GTEST_SKIP() << "this host has no ::1";
  Connection{client, server, "::1"}.move();
}

TEST(Moving, HappensWithinOneProcess) {
  Process both{Path::Switched};
  const Connection connection{both, both};
  connection.move();
  connection.round_trip(100'000);
}

TEST(Moving, WaitsByDefaultForSomeTraffic) {
  Process client{Path::Switched, kByDefault}, server{Path::Switched, kByDefault};
  const Connection brief{client, server}, busy{client, server};
  EXPECT_EQ(brief.tcp_bytes_after_round_trips(5), 10);
  busy.move();
  EXPECT_EQ(brief.tcp_bytes_after_round_trips(5), 20);
  brief.a.close();
  EXPECT_THAT(client.log(), ContainsRegex(R"("closed".*"moves":0,"rdma_sent":0,"rdma_received":0,)"
                                          R"("tcp_sent":10,"tcp_received":10,"why":"too little traffic)"));
}

TEST(Moving, IsCountedAsTheKernelSawIt) {
  Process client{Path::Switched}, server{Path::Switched};
  const Connection connection{client, server};
  connection.move();
  connection.round_trip(12'345);
  const auto [by_tcp, total] = connection.a([](Socket& s) {
    return std::array{s.received_by_tcp(), s.incoming.start};
  });
  connection.a.close();
  EXPECT_THAT(client.log(), HasSubstr(R"("event":"moved")"));
  EXPECT_THAT(client.log(), ContainsRegex(R"("closed".*"moves":1,.*"rdma_received":)" + std::to_string(total - by_tcp) +
                                          R"(,.*"tcp_received":)" + std::to_string(by_tcp) + ","));
}

TEST(Moving, ManyConnectionsShareTheirQueuesAndKeepTheirBytesApart) {
  Process client{Path::Switched}, server{Path::Switched};
  std::list<Connection> connections;
  for (std::uint64_t seed = 10; seed < 110; ++seed) {
    const Connection& connection = connections.emplace_back(client, server);
    connection.a([=](Socket& s) { s.outgoing.seed = seed; });
    connection.b([=](Socket& s) { s.incoming.seed = seed; });
  }
  for (const Connection& connection : connections) connection.move();
  for (const Connection& connection : connections) {
    connection.a([](Socket& s) {
      for (int count = 0; count < 100; ++count) s.send(10);
    });
  }
  for (const Connection& connection : connections) connection.b.receive(1000);
}

TEST(Moving, StopsAtTheCapOnRingMemoryAndGoesOnWhenThereIsRoom) {
  constexpr int kCap = 512;
  Process client{Path::Switched}, server{Path::Switched};
  std::list<Connection> connections;
  for (int count = 0; count < kCap; ++count) connections.emplace_back(client, server);
  for (const Connection& connection : connections) connection.move();

  const Connection beyond{client, server};
  EXPECT_EQ(beyond.tcp_bytes_after_round_trips(200), 400);
  beyond.a.close();
  beyond.b.close();
  EXPECT_THAT(client.log() + server.log(), HasSubstr(R"("why":"ring memory is at its cap)"));

  for (const Connection& connection : connections) {
    connection.a.close();
    connection.b.close();
  }
  Connection{client, server}.move();
}

TEST(Moving, APeerWithoutTheSwitchSeesNoExtraByte) {
  for (const bool client_has_it : {true, false}) {
    Process with{Path::Switched}, without{Path::Kernel};
    const Connection connection{client_has_it ? with : without, client_has_it ? without : with};
    EXPECT_EQ(connection.tcp_bytes_after_round_trips(200), 400);
    EXPECT_THAT(with.log(), Not(HasSubstr(R"("event":"moved")")));
  }
}

TEST(Moving, AnEchoServerIsNotTakenForAPeerThatCanMove) {
  Process client{Path::Switched}, server{Path::Kernel};
  const Connection connection{client, server};
  const auto reflecting = connection.b.start([](Socket& s) {
    std::array<char, 4096> bytes{};
    long total = 0;
    for (long size = 0; (size = read(s.fd, bytes.data(), bytes.size())) > 0;) total += write(s.fd, bytes.data(), size);
    return total;
  });
  connection.a([](Socket& s) {
    s.incoming = s.outgoing;
    for (int trip = 0; trip < 500; ++trip) {
      s.send(100);
      s.receive(100);
    }
    s.close();
  });
  EXPECT_EQ(reflecting.get(), 50'000);
  EXPECT_THAT(client.log(), ContainsRegex(R"("closed".*"moves":0,)"));
}

TEST(Moving, DoesNotHappenBesideARingThatWasMadeUnseen) {
  Process client{Path::Switched}, server{Path::Switched};
  const int error = client.run([] {
    static io_uring ring;
    return io_uring_queue_init(2, &ring, 0);  // It makes the system call itself.
  });
  if (error != 0) GTEST_SKIP() << "io_uring cannot be used here";
  const Connection connection{client, server};
  EXPECT_EQ(connection.tcp_bytes_after_round_trips(200), 400);
  connection.a.close();
  EXPECT_TRUE(eventually([&] {
    const Connection next{client, server};
    next.round_trip();
    next.a.close();
    return client.log().find("io_uring") != std::string::npos;
  }));
}

// A Go program's sockets are like that.
TEST(Moving, DoesNotHappenToASocketThatWasMadeUnseen) {
  Process client{Path::Switched}, server{Path::Switched};
  const Listener listener = server.listen();
  const Socket unseen = client.run([=] {
    const Socket s{static_cast<int>(checked(syscall(SYS_socket, AF_INET, SOCK_STREAM, 0))), {2}};
    checked(syscall(SYS_connect, s.fd, listener.address.get(), listener.address.length));
    return s;
  });
  const Connection connection{client, server, {unseen, server.run([=] { return Socket::accept_from(listener); })}};
  EXPECT_EQ(connection.tcp_bytes_after_round_trips(200), 400);
}

TEST(Moving, LeavesOtherKindsOfSocketAlone) {
  Process process{Path::Switched};
  process.run([] {
    std::array<int, 2> ends{};
    must(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()));
    Socket{ends[0]}.send(100);
    Socket{ends[1]}.receive(100);
    Address address = Address::of("127.0.0.1");
    Socket datagrams{checked(socket(AF_INET, SOCK_DGRAM, 0))};
    must(bind(datagrams.fd, address.get(), address.length));
    must(getsockname(datagrams.fd, address.get(), &address.length));
    must(connect(datagrams.fd, address.get(), address.length));
    datagrams.send(10);
    datagrams.send(20);
    EXPECT_EQ(datagrams.try_receive(100, 0), 10);
    for (const int fd : {ends[0], ends[1], datagrams.fd}) close(fd);
  });
  EXPECT_EQ(process.log(), "");
}

}  // namespace
}  // namespace verbena::test
