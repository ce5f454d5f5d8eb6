// The switch leaves the program all the room under its resource limits.
#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <list>

#include "os/linux/proc_file.hpp"
#include "sockets/connection.hpp"

namespace verbena::test {
namespace {

constexpr std::array<int (*)(), 6> kOpeners{
    [] { return open("/dev/null", O_RDONLY); },
    [] { return dup(STDERR_FILENO); },
    [] { return socket(AF_UNIX, SOCK_DGRAM, 0); },
    [] { return socket(AF_INET, SOCK_STREAM, 0); },
    [] { return eventfd(0, 0); },
    [] { return memfd_create("test", 0); },
};

void set_limit(int resource, rlim_t value) {
  const rlimit limit{value, value};
  must(setrlimit(static_cast<__rlimit_resource>(resource), &limit));
}

std::size_t in_use(const char* label) { return kKiB * os::number_in_file("/proc/self/status", label).value_or(0); }

void expect_to_stay_near_limit(const Connection& connection) {
  const std::uint64_t before = connection.carried_by_tcp();
  EXPECT_EQ(connection.tcp_bytes_after_round_trips(200) - before, 400);
  connection.b.close();
  EXPECT_THAT(connection.b.process.log(), testing::ContainsRegex(R"("closed".*near one of its limits)"));
}

TEST(Limits, EveryNumberUnderTheHardLimitCanBeOpened) {
  constexpr int kLimit = 256;
  for (std::size_t opener = 0; opener < kOpeners.size(); ++opener) {
    SCOPED_TRACE(opener);
    Process client{Path::Switched}, server{Path::Switched};
    server.run([] { set_limit(RLIMIT_NOFILE, kLimit); });
    const Connection connection{client, server};
    connection.move();
    connection.a.send(1000);
    connection.b([=](Socket& s) {
      std::vector<os::Fd> opened;
      while (opened.emplace_back(kOpeners[opener]())) continue;
      EXPECT_EQ(errno, EMFILE);
      opened.pop_back();
      EXPECT_EQ(opened.back().get(), kLimit - 1);
      EXPECT_GT(opened.size(), kLimit - 10);
      s.receive(1000);
    });
    connection.round_trip();
  }
}

TEST(Limits, WithFewDescriptorsConnectionsStayOnTcp) {
  Process client{Path::Switched}, server{Path::Switched};
  server.run([] { set_limit(RLIMIT_NOFILE, 64); });
  expect_to_stay_near_limit(Connection{client, server});
}

TEST(Limits, ASoftLimitOnDescriptorsIsLeftAsItWasAndCostsNoMove) {
  Process client{Path::Switched}, server{Path::Switched};
  server.run([] {
    const rlimit limit{20, 1000};
    must(setrlimit(RLIMIT_NOFILE, &limit));
  });
  const Connection connection{client, server};
  connection.move();
  server.run([] {
    rlimit limit{};
    must(prlimit(0, RLIMIT_NOFILE, nullptr, &limit));
    EXPECT_EQ(limit.rlim_cur, 20);
  });
}

TEST(Limits, AThreadThatSleepsTakesNoDescriptor) {
  constexpr int kReaders = 50;
  Process client{Path::Switched}, server{Path::Switched};
  const Connection connection{client, server};
  connection.move();
  const auto reading = connection.b.start([](Socket& s) {
    const std::size_t before = open_descriptors().size();
    std::list<Sleeper> readers;
    for (int count = 0; count < kReaders; ++count) {
      readers.emplace_back([fd = s.fd, byte = char{}]() mutable { return outcome(read(fd, &byte, 1)); });
    }
    EXPECT_LE(open_descriptors().size(), before + 1);  // One of them watches for all.
    s.send(1);
    for (Sleeper& reader : readers) EXPECT_EQ(reader.result(), 1);
  });
  connection.a.receive(1);
  connection.a.send(kReaders);
  reading.get();
}

struct TightLimit {
  const char* name;
  void (*set)();
  bool suits_sanitizers = false;
};

constexpr std::size_t kRoom = 256 * kMiB;
constexpr std::array<TightLimit, 4> kTightLimits{{
    {"AddressSpace", [] { set_limit(RLIMIT_AS, in_use("VmSize:") + kRoom); }},
    {"Data", [] { set_limit(RLIMIT_DATA, in_use("VmData:") + kRoom); }},
    {"FileSize", [] { set_limit(RLIMIT_FSIZE, kMiB); }, true},
    {"Tasks", [] { set_limit(RLIMIT_NPROC, 8); }},
}};

struct UnderALimit : testing::TestWithParam<std::size_t> {
  void SetUp() override {
    if (kSanitized && !kTightLimits[GetParam()].suits_sanitizers) GTEST_SKIP() << "the sanitizer needs more";
  }
  void set_in(Process& process) {
    process.run([index = GetParam()] { kTightLimits[index].set(); });
  }
  Process client{Path::Switched}, server{Path::Switched};
};
INSTANTIATE_TEST_SUITE_P(, UnderALimit, testing::Range(std::size_t{0}, kTightLimits.size()),
                         [](const auto& row) { return kTightLimits[row.param].name; });

TEST_P(UnderALimit, ConnectionsStayOnTcpAndTheRoomIsThePrograms) {
  set_in(server);
  expect_to_stay_near_limit(Connection{client, server});
  server.run([] { const Pages most{kRoom - 2 * kMiB}; });
}

TEST_P(UnderALimit, ThatComesLaterNoByteIsLost) {
  const Connection connection{client, server};
  connection.move();
  connection.a.send(50'000);
  connection.b.send(30'000);
  set_in(server);
  connection.b.receive(50'000);
  connection.a.receive(30'000);
  expect_to_stay_near_limit(connection);
  server.run([] { const Pages most{kRoom - 2 * kMiB}; });
}

using Exiting = testing::TestWithParam<Path>;
ON_BOTH_PATHS(Exiting);

TEST_P(Exiting, AProcessEndsWithTheLastOfItsOwnThreads) {
  if (kSanitized) GTEST_SKIP() << "the sanitizers have threads of their own, and lose track of an unwound stack";
  Process client{GetParam()}, server{GetParam()};
  EXPECT_EQ(status_of_client(client, server, GetParam(),
                             [](Socket& s) {
                               std::thread{[s]() mutable { s.receive(kLeftUnread); }}.detach();
                               pthread_exit(nullptr);
                             }),
            0);
}

}  // namespace
}  // namespace verbena::test
