// Several threads on one socket.
#include <list>
#include <numeric>

#include "sockets/connection.hpp"
#include "sockets/forms.hpp"
#include "sockets/waits.hpp"

namespace verbena::test {
namespace {

constexpr int kThreadCount = 4;

void in_threads(const std::function<void(int)>& work) {
  std::vector<std::jthread> threads;
  threads.reserve(kThreadCount);
  for (int index = 0; index < kThreadCount; ++index) threads.emplace_back(work, index);
}

using Threads = OnConnection;
ON_BOTH_PATHS(Threads);

TEST_P(Threads, OneSendsWhileAnotherReceives) {
  const auto exchange = [](Socket& s) { s.exchange(8 * kMiB); };
  const auto other_end = a.start(exchange);
  b(exchange);
  other_end.get();
}

TEST_P(Threads, EveryWaiterWakes) {
  const auto waiting = b.start([](Socket& s) {
    std::list<Sleeper> sleepers;
    for (std::size_t form = 0; form < kWaitForms.size(); ++form) {
      sleepers.emplace_back([&s, form] { return wait_by(form, s.fd, POLLIN, kTimeoutMs); });
    }
    s.send(1);
    for (Sleeper& sleeper : sleepers) EXPECT_EQ(sleeper.result(), POLLIN);
  });
  a.receive(1);
  a.send(1);
  waiting.get();
  expect_nothing_went_by_tcp();
}

TEST_P(Threads, EachBlockedReaderGetsOneOfTheBytesThatCameTogether) {
  const auto reading = b.start([](Socket& s) {
    std::list<Sleeper> readers;
    for (int count = 0; count < kThreadCount; ++count) {
      readers.emplace_back([fd = s.fd, byte = char{}]() mutable { return outcome(read(fd, &byte, 1)); });
    }
    s.send(1);
    for (Sleeper& reader : readers) EXPECT_EQ(reader.result(), 1);
  });
  a.receive(1);
  a.send(kThreadCount);
  reading.get();
}

TEST_P(Threads, ManyWritersAndReadersLoseAndDoubleNothing) {
  constexpr int kWrites = 3000;
  const auto writing = a.start([](Socket& s) {
    in_threads([&](int index) {
      const std::string bytes(7, static_cast<char>(index));
      for (int count = 0; count < kWrites; ++count) EXPECT_EQ(write(s.fd, bytes.data(), bytes.size()), 7);
    });
    must(shutdown(s.fd, SHUT_WR));
  });
  b([](Socket& s) {
    std::array<std::atomic<int>, kThreadCount> counts{};
    in_threads([&](int) {
      std::array<char, 50> bytes{};
      for (long size = 0; (size = read(s.fd, bytes.data(), bytes.size())) > 0;) {
        for (const char writer : std::span{bytes}.first(size)) ++counts.at(writer);
      }
    });
    for (const auto& count : counts) EXPECT_EQ(count, 7 * kWrites);
  });
  writing.get();
}

TEST_P(Threads, EachHasAConnectionOfItsOwnThatComesAndGoes) {
  const Listener listener = server.listen();
  constexpr int kConnections = 10, kRoundTrips = 60;
  const auto serving = server.start([=] {
    in_threads([&](int) {
      for (int count = 0; count < kConnections; ++count) {
        Socket s{checked(accept(listener.fd, nullptr, nullptr)), {1}, {2}};
        EXPECT_EQ(s.echo(), 0);
        s.close();
      }
    });
  });
  client.run([=] {
    in_threads([&](int) {
      for (int count = 0; count < kConnections; ++count) {
        Socket s = Socket::connect_to(listener.address);
        for (int trip = 0; trip < kRoundTrips; ++trip) {
          s.send(1);
          s.receive(1);
        }
        s.close();
      }
    });
  });
  serving.get();
}

TEST_P(Threads, ShutdownWakesAReaderAndAWriter) {
  b([](Socket& s) {
    s.fill();
    Sleeper reader{[&] { return s.try_receive(1, 0); }};
    Sleeper writer{[&] {
      long result = 1;
      while (result > 0) result = s.try_send(kMiB, MSG_NOSIGNAL);
      return result;
    }};
    must(shutdown(s.fd, SHUT_RDWR));
    EXPECT_EQ(reader.result(), 0);
    EXPECT_EQ(writer.result(), -EPIPE);
  });
}

TEST_P(Threads, AReadGoesOnAndKeepsTheSocketOpenWhenItsDescriptorIsClosed) {
  static std::optional<Sleeper> reader;
  b([](Socket& s) {
    const Pipe pipe;
    reader.emplace([copy = s]() mutable { return copy.try_receive(5, 0); });
    must(close(s.fd));
    checked(dup2(pipe.reader.get(), s.fd));
    EXPECT_EQ(write(pipe.writer.get(), "wrong", 5), 5);
  });
  EXPECT_EQ(a.try_receive(1), -EAGAIN);
  a.send(5);
  EXPECT_EQ(server.run([] { return reader->result(); }), 5);
  EXPECT_EQ(a.try_receive(1, 0), 0);
}

TEST_P(Threads, SplicesFromOneSocketGetEachByteOnce) {
  static constexpr int kValues = 256, kRounds = 20'000;
  const auto writing = a.start([](Socket& s) {
    std::array<unsigned char, kValues> bytes{};
    std::iota(bytes.begin(), bytes.end(), 0);
    for (int round = 0; round < kRounds; ++round) EXPECT_EQ(write(s.fd, bytes.data(), bytes.size()), kValues);
    must(shutdown(s.fd, SHUT_WR));
  });
  b([](Socket& s) {
    std::array<std::atomic<int>, kValues> counts{};
    in_threads([&](int) {
      const Pipe pipe;
      std::array<unsigned char, 1000> bytes{};
      while (splice(s.fd, nullptr, pipe.writer.get(), nullptr, bytes.size(), 0) > 0) {
        const long size = checked(read(pipe.reader.get(), bytes.data(), bytes.size()));
        for (const unsigned char value : std::span{bytes}.first(size)) ++counts[value];
      }
    });
    for (const auto& count : counts) EXPECT_EQ(count, kRounds);
  });
  writing.get();
}

TEST_P(Threads, AddingAReadySocketWakesAThreadInEpoll) {
  a.send(1);
  b([](Socket& s) {
    s.await(POLLIN);
    const Epoll epoll;
    Sleeper waiter{[&] { return epoll.events_of(s.fd, kTimeoutMs); }};
    epoll.add(s.fd, EPOLLIN | EPOLLONESHOT);
    EXPECT_EQ(waiter.result(), EPOLLIN);
    Sleeper next{[&] { return epoll.events_of(s.fd, kTimeoutMs); }};
    EXPECT_EQ(epoll.control(EPOLL_CTL_MOD, s.fd, EPOLLIN | EPOLLONESHOT), 0);
    EXPECT_EQ(next.result(), EPOLLIN);
  });
}

TEST_P(Threads, AReaderThatSleptThroughTheMoveStillWakes) {
  const Connection fresh{client, server};
  const auto echoing = fresh.b.block_in([](Socket& s) { return s.echo(); });
  fresh.a([switched = is_switched()](Socket& s) {
    if (switched) s.move_with_echo();
    s.close();
  });
  EXPECT_EQ(echoing.get(), 0);
}

TEST_P(Threads, ACancelledReaderLeavesTheSocketUsable) {
  if (kSanitized) GTEST_SKIP() << "the sanitizers lose track of a stack that a cancellation unwinds";
  b([](Socket& s) {
    static std::atomic<pid_t> id;
    const auto read_for_ever = [](void* fd) -> void* {
      static char byte;
      id = gettid();
      return read(*static_cast<int*>(fd), &byte, 1) < 0 ? nullptr : fd;
    };
    pthread_t thread{};
    must(pthread_create(&thread, nullptr, read_for_ever, &s.fd));
    EXPECT_TRUE(eventually([] { return id != 0 && is_asleep(id); }));
    void* result = nullptr;
    must(pthread_cancel(thread));
    must(pthread_join(thread, &result));
    EXPECT_EQ(result, PTHREAD_CANCELED);
  });
  connection.round_trip();
}

}  // namespace
}  // namespace verbena::test
