// Making, copying, changing and closing descriptors.
#include <sys/ioctl.h>

#include "sockets/descriptor_forms.hpp"
#include "sockets/forms.hpp"

namespace verbena::test {
namespace {

constexpr std::array<int (*)(int, int), 3> kNonblockingSetters{
    [](int fd, int on) { return fcntl(fd, F_SETFL, on * O_NONBLOCK); },
    [](int fd, int on) { return fcntl64(fd, F_SETFL, on * O_NONBLOCK); },
    [](int fd, int on) { return ioctl(fd, FIONBIO, &on); },
};

constexpr std::array<void (*)(int), 5> kClosers{
    [](int fd) { must(close(fd)); },
    [](int fd) { must(close_range(fd, fd, 0)); },
    [](int fd) { closefrom(fd); },
    [](int fd) { checked(dup2(STDERR_FILENO, fd)); },
    [](int fd) { checked(dup3(STDERR_FILENO, fd, 0)); },
};

long count_inheritable_descriptors() {
  return std::ranges::count_if(open_descriptors(), [](int fd) { return fcntl(fd, F_GETFD) == 0; });
}

using Descriptors = OnConnection;
ON_BOTH_PATHS(Descriptors);

TEST_P(Descriptors, ACopySharesTheStreamAndOutlivesTheOriginal) {
  for (std::size_t copier = 0; copier < kCopiers.size(); ++copier) {
    SCOPED_TRACE(copier);
    a.send(30);
    b([=](Socket& s) {
      const int copy = checked(kCopiers[copier](s.fd));
      EXPECT_EQ(dup2(copy, copy), copy);
      s.receive(10);
      must(close(std::exchange(s.fd, copy)));
      s.receive(20);
      s.send(5);
    });
    a.receive(5);
  }
  expect_nothing_went_by_tcp();
}

TEST_P(Descriptors, EveryWayToCloseEndsTheConnectionAndFreesTheNumber) {
  for (std::size_t closer = 0; closer < kClosers.size(); ++closer) {
    SCOPED_TRACE(closer);
    const Connection other{client, server};
    if (is_switched()) other.move();
    other.b([=](Socket& s) {
      must(close(std::exchange(s.fd, checked(dup2(s.fd, kSpare)))));
      s.send(5);
      kClosers[closer](kSpare);
      const Pipe pipe;
      const os::Fd reused{checked(dup2(pipe.writer.get(), kSpare))};
      EXPECT_EQ(write(kSpare, "pipe", 4), 4);
      EXPECT_EQ(Socket{pipe.reader.get()}.unread(), 4);
    });
    other.a.receive(5);
    EXPECT_EQ(other.a.try_receive(1, 0), 0);
  }
  connection.round_trip();
}

TEST_P(Descriptors, EveryWayToSetNonblockingHoldsForAllCopies) {
  for (std::size_t setter = 0; setter < kNonblockingSetters.size(); ++setter) {
    SCOPED_TRACE(setter);
    const auto receiving = b.block_in([=](Socket& s) {
      const os::Fd copy{dup(s.fd)};
      must(kNonblockingSetters[setter](copy.get(), 1));
      EXPECT_NE(fcntl(s.fd, F_GETFL) & O_NONBLOCK, 0);
      EXPECT_EQ(s.try_receive(1, 0), -EAGAIN);
      must(kNonblockingSetters[setter](copy.get(), 0));
      return s.try_receive(1, 0);
    });
    a.send(1);
    EXPECT_EQ(receiving.get(), 1);
  }
}

TEST_P(Descriptors, AnAcceptedSocketBlocksUnlessAccept4SaysOtherwise) {
  const Listener listener = server.listen("127.0.0.1", SOCK_NONBLOCK);
  EXPECT_EQ(server.run([=] { return outcome(accept(listener.fd, nullptr, nullptr)); }), -EAGAIN);
  for (const int flags : {0, +SOCK_NONBLOCK}) {
    const Socket connected = client.run([=] { return Socket::connect_to(listener.address); });
    const Connection other{
        client, server, {connected, server.run([=] { return Socket::accept_from(listener, flags); })}};
    if (is_switched()) other.move();
    EXPECT_EQ(other.b([](Socket& s) { return fcntl(s.fd, F_GETFL) & O_NONBLOCK; }), flags);
    const auto receiving = other.b.start([](Socket& s) { return s.try_receive(1, 0); });
    ASSERT_TRUE(eventually([&] { return flags == 0 ? is_asleep(server.pid()) : receiving.ready(); }));
    other.a.send(1);
    EXPECT_EQ(receiving.get(), flags == 0 ? 1 : -EAGAIN);
  }
}

TEST_P(Descriptors, AConnectThatDoesNotBlockSucceedsOrIsRefused) {
  const Listener listener = server.listen();
  const auto connect_to = [&](const Address& address, int error) {
    return client.run([=] {
      const Socket s{checked(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0)), {2}};
      EXPECT_EQ(outcome(connect(s.fd, address.get(), address.length)), -EINPROGRESS);
      s.await(POLLOUT);
      EXPECT_EQ(s.take_error(), error);
      return s;
    });
  };
  connect_to(Address::of("127.0.0.77", listener.address.port()), ECONNREFUSED);
  const Socket connected = connect_to(listener.address, 0);
  const Connection other{client, server, {connected, server.run([=] { return Socket::accept_from(listener); })}};
  if (is_switched()) other.move();
  EXPECT_EQ(other.a.try_receive(1, 0), -EAGAIN);
}

TEST_P(Descriptors, AddressesAreTheKernels) {
  const auto names = [](Socket& s) {
    std::array<Address, 2> own_and_peer;
    must(getsockname(s.fd, own_and_peer[0].get(), &own_and_peer[0].length));
    must(getpeername(s.fd, own_and_peer[1].get(), &own_and_peer[1].length));
    return own_and_peer;
  };
  const auto of_client = a(names), of_server = b(names);
  EXPECT_EQ(of_client[0], of_server[1]);
  EXPECT_EQ(of_client[1], of_server[0]);
  EXPECT_EQ(of_server[0], Address::of("127.0.0.1", of_server[0].port()));
}

TEST_P(Descriptors, NoneOfTheSwitchsOwnWouldSurviveExec) {
  Process plain{Path::Kernel};
  const auto count = [] { return count_inheritable_descriptors(); };
  EXPECT_EQ(server.run(count), plain.run(count));
}

}  // namespace
}  // namespace verbena::test
