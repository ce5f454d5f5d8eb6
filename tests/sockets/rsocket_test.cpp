// The rsocket calls, between two processes that have no switch.
#include <fcntl.h>
#include <netinet/tcp.h>
#include <rdma/rsocket.h>

#include "sockets/connection.hpp"
#include "sockets/forms.hpp"

namespace verbena::test {
namespace {

constexpr std::array<long (*)(Transfer&), 5> kRsends{
    [](Transfer& t) { return rsend(t.fd, t.bytes, t.size, 0); },
    [](Transfer& t) { return rsendto(t.fd, t.bytes, t.size, 0, nullptr, 0); },
    [](Transfer& t) { return rsendmsg(t.fd, &t.message.msg_hdr, 0); },
    [](Transfer& t) { return rwrite(t.fd, t.bytes, t.size); },
    [](Transfer& t) { return rwritev(t.fd, t.parts.data(), t.parts.size()); },
};
constexpr std::array<long (*)(Transfer&), 5> kRreceives{
    [](Transfer& t) { return rrecv(t.fd, t.bytes, t.size, t.flags); },
    [](Transfer& t) { return rrecvfrom(t.fd, t.bytes, t.size, t.flags, nullptr, nullptr); },
    [](Transfer& t) { return rrecvmsg(t.fd, &t.message.msg_hdr, t.flags); },
    [](Transfer& t) { return rread(t.fd, t.bytes, t.size); },
    [](Transfer& t) { return rreadv(t.fd, t.parts.data(), t.parts.size()); },
};

auto rsending(std::size_t size, std::size_t form = 0) {
  return [=](Socket& s) {
    std::string bytes = s.outgoing.bytes(size);
    Transfer transfer{s.fd, bytes.data(), size};
    return s.count_sent(kRsends.at(form)(transfer));
  };
}

auto rreceiving(std::size_t size, int flags = 0, std::size_t form = 0) {
  return [=](Socket& s) {
    std::string bytes(size, '\0');
    Transfer transfer{s.fd, bytes.data(), size, flags};
    return s.count_received(bytes.data(), kRreceives.at(form)(transfer), flags);
  };
}

auto rpolling(short events, int timeout_ms = kTimeoutMs) {
  return [=](Socket& s) {
    pollfd entry{.fd = s.fd, .events = events};
    checked(rpoll(&entry, 1, timeout_ms));
    return entry.revents;
  };
}

Listener rlistener() {
  Listener listener{checked(rsocket(AF_INET, SOCK_STREAM, 0)), Address::of("127.0.0.1")};
  must(rbind(listener.fd, listener.address.get(), listener.address.length));
  must(rlisten(listener.fd, 8));
  must(rgetsockname(listener.fd, listener.address.get(), &listener.address.length));
  return listener;
}

struct Rsockets : testing::Test {
  std::pair<Socket, Socket> connect_ends() {
    const auto accepting = server.start([fd = listener.fd] {
      start_watchdog();
      return Socket{checked(raccept(fd, nullptr, nullptr))};
    });
    const Socket connected = client.run([address = listener.address] {
      start_watchdog();
      const Socket s{checked(rsocket(AF_INET, SOCK_STREAM, 0))};
      must(rconnect(s.fd, address.get(), address.length));
      return s;
    });
    return {connected, accepting.get()};
  }

  Process client{Path::Kernel}, server{Path::Kernel};
  Listener listener = server.run([] { return rlistener(); });
  Connection connection{client, server, connect_ends()};
  const Side &a = connection.a, &b = connection.b;
};

TEST_F(Rsockets, EveryWayToSendMeetsEveryWayToReceive) {
  for (std::size_t sender = 0; sender < kRsends.size(); ++sender) {
    for (std::size_t receiver = 0; receiver < kRreceives.size(); ++receiver) {
      const auto receiving = b.block_in(rreceiving(1000, 0, receiver));
      ASSERT_EQ(a(rsending(100, sender)), 100);
      ASSERT_EQ(receiving.get(), 100);
    }
  }
}

TEST_F(Rsockets, OneCallCarriesMoreThanARingHolds) {
  constexpr std::size_t kSize = 5 * kMiB + 1;
  const auto sending = a.start(rsending(kSize));
  EXPECT_EQ(b(rreceiving(kSize, MSG_WAITALL)), kSize);
  EXPECT_EQ(sending.get(), kSize);
}

TEST_F(Rsockets, PeekAndDontwait) {
  EXPECT_EQ(b(rreceiving(10, MSG_DONTWAIT)), -EAGAIN);
  ASSERT_EQ(a(rsending(30)), 30);
  EXPECT_EQ(b(rreceiving(10, MSG_PEEK)), 10);
  EXPECT_EQ(b(rreceiving(30, MSG_WAITALL)), 30);
}

TEST_F(Rsockets, ASocketThatDoesNotBlockFillsAndDrains) {
  const long sent = a([](Socket& s) {
    must(rfcntl(s.fd, F_SETFL, O_NONBLOCK));
    EXPECT_NE(rfcntl(s.fd, F_GETFL) & O_NONBLOCK, 0);
    EXPECT_EQ(rreceiving(1)(s), -EAGAIN);
    long total = 0, result = 0;
    while ((result = rsending(50'000)(s)) > 0) total += result;
    EXPECT_EQ(result, -EAGAIN);
    return total;
  });
  const auto waiting = a.start(rpolling(POLLOUT));
  EXPECT_EQ(b(rreceiving(sent, MSG_WAITALL)), sent);
  EXPECT_EQ(waiting.get(), POLLOUT);
}

TEST_F(Rsockets, RpollAndRselectWaitForOrdinaryDescriptorsToo) {
  EXPECT_EQ(b(rpolling(POLLIN | POLLOUT, 0)), POLLOUT);
  const auto waiting = b.block_in(rpolling(POLLIN));
  ASSERT_EQ(a(rsending(1)), 1);
  EXPECT_EQ(waiting.get(), POLLIN);
  b([](Socket& s) {
    const Pipe pipe;
    fd_set readable{}, writable{};
    FD_SET(s.fd, &readable);
    FD_SET(pipe.reader.get(), &readable);
    FD_SET(pipe.writer.get(), &writable);
    EXPECT_EQ(rselect(FD_SETSIZE, &readable, &writable, nullptr, nullptr), 2);
    EXPECT_TRUE(FD_ISSET(s.fd, &readable));
    EXPECT_FALSE(FD_ISSET(pipe.reader.get(), &readable));
  });
}

TEST_F(Rsockets, HalfCloseAndThenClose) {
  ASSERT_EQ(a(rsending(10)), 10);
  a([](Socket& s) { must(rshutdown(s.fd, SHUT_WR)); });
  EXPECT_EQ(b(rreceiving(99, MSG_WAITALL)), 10);
  EXPECT_EQ(b(rreceiving(99)), 0);
  ASSERT_EQ(b(rsending(20)), 20);
  b([](Socket& s) {
    must(rclose(s.fd));
    EXPECT_EQ(rreceiving(1)(s), -EBADF);
  });
  EXPECT_EQ(a(rreceiving(99, MSG_WAITALL)), 20);
  EXPECT_EQ(a(rreceiving(99)), 0);
}

TEST_F(Rsockets, WhatWasWrittenBeforeACrashArrivesAndThenTheStreamEnds) {
  ASSERT_EQ(a(rsending(5000)), 5000);
  client.kill();
  EXPECT_EQ(b(rreceiving(5000, MSG_WAITALL)), 5000);
  EXPECT_THAT(b(rreceiving(1)), testing::AnyOf(0, -ECONNRESET));
}

TEST_F(Rsockets, EachEndKnowsBothAddressesAndKeepsItsOptions) {
  const auto name_by = [](int (*call)(int, sockaddr*, socklen_t*), int fd) {
    Address address;
    must(call(fd, address.get(), &address.length));
    return address;
  };
  EXPECT_EQ(a([=](Socket& s) { return name_by(rgetpeername, s.fd); }), listener.address);
  EXPECT_EQ(a([=](Socket& s) { return name_by(rgetsockname, s.fd); }),
            b([=](Socket& s) { return name_by(rgetpeername, s.fd); }));
  a([](Socket& s) {
    int on = 1, found = 0;
    socklen_t length = sizeof found;
    must(rsetsockopt(s.fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on));
    must(rgetsockopt(s.fd, IPPROTO_TCP, TCP_NODELAY, &found, &length));
    EXPECT_EQ(found, 1);
  });
}

TEST_F(Rsockets, NobodyListensAfterRclose) {
  server.run([fd = listener.fd] { must(rclose(fd)); });
  client.run([address = listener.address] {
    const int fd = checked(rsocket(AF_INET, SOCK_STREAM, 0));
    EXPECT_EQ(outcome(rconnect(fd, address.get(), address.length)), -ECONNREFUSED);
    must(rclose(fd));
  });
}

TEST_F(Rsockets, DatagramsAndRiomapAreNotSupported) {
  a([](Socket& s) {
    std::array<char, 8> bytes{};
    EXPECT_EQ(outcome(rsocket(AF_INET, SOCK_DGRAM, 0)), -ENOTSUP);
    EXPECT_EQ(outcome(riomap(s.fd, bytes.data(), bytes.size(), PROT_WRITE, 0, -1)), -ENOTSUP);
    EXPECT_EQ(outcome(riounmap(s.fd, bytes.data(), bytes.size())), -ENOTSUP);
    EXPECT_EQ(outcome(static_cast<long>(riowrite(s.fd, bytes.data(), bytes.size(), 0, 0))), -ENOTSUP);
  });
}

}  // namespace
}  // namespace verbena::test
