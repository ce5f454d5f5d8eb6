// Verbena's descriptors, in a program that believes every number to be its own.
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <sys/mman.h>

#include "sockets/descriptor_forms.hpp"

namespace verbena::test {
namespace {

using OwnDescriptors = OnConnection;
ON_BOTH_PATHS(OwnDescriptors);

TEST_P(OwnDescriptors, TheProgramGetsTheLowestNumbersWithoutAGap) {
  b([](Socket& s) {
    std::array<os::Fd, 100> copies;
    for (os::Fd& copy : copies) copy.reset(checked(dup(STDERR_FILENO)));
    EXPECT_LT(s.fd, 10);
    EXPECT_LT(copies.back().get(), 110);
  });
  connection.round_trip();
  expect_nothing_went_by_tcp();
}

TEST_P(OwnDescriptors, NoWayToCloseReachesThem) {
  for (std::size_t sweep = 0; sweep < kRangeClosers.size(); ++sweep) {
    SCOPED_TRACE(sweep);
    a.send(1000);
    b([=](Socket& s) {
      const int victim = checked(fcntl(STDERR_FILENO, F_DUPFD, kFirstSwept));
      kRangeClosers.at(sweep)(kFirstSwept);
      EXPECT_EQ(outcome(fcntl(victim, F_GETFD)), -EBADF);
      s.receive(1000);
    });
    const auto receiving = b.block_in([](Socket& s) { s.receive(1); });
    a.send(1);
    receiving.get();
  }
  Connection{client, server}.round_trip();
  expect_nothing_went_by_tcp();
}

TEST_P(OwnDescriptors, ClosingOneFailsAsItDoesForAnyNumberThatIsNotOpen) {
  b([](Socket&) {
    for (const int fd : highest_numbers()) EXPECT_EQ(outcome(close(fd)), -EBADF);
  });
  connection.round_trip();
  expect_nothing_went_by_tcp();
}

TEST_P(OwnDescriptors, OverwritingThemHurtsNeitherTheFileNorTheConnection) {
  a.send(50'000);
  b.send(30'000);
  const int file = b([switched = is_switched()](Socket&) {
    EXPECT_EQ(open_descriptors().back() >= highest_numbers().back(), switched);
    const int fd = make_memfd().release();
    checked(pwrite(fd, Pattern{7}.bytes(kMiB).data(), kMiB, 0));
    for (const int number : highest_numbers()) EXPECT_EQ(dup2(fd, number), number);
    return fd;
  });
  b.receive(50'000);
  a.receive(30'000);
  move_if_switched();
  connection.round_trip(100'000);
  b([=](Socket& s) {
    s.close();
    std::string bytes(2 * kMiB, '\0');
    for (const int number : highest_numbers()) {
      ASSERT_EQ(pread(number, bytes.data(), bytes.size(), 0), kMiB);
      EXPECT_TRUE(Pattern{7}.is_in(std::span{bytes}.first(kMiB)));
    }
    EXPECT_EQ(lseek(file, 0, SEEK_CUR), 0);
  });
  EXPECT_EQ(server.log().find(R"("event":"closed")") != std::string::npos, is_switched());
}

TEST_P(OwnDescriptors, OtherThreadsStreamOnWhileOneOverwritesThem) {
  const auto streaming = a.start([](Socket& s) { s.exchange(16 * kMiB); });
  b([](Socket& s) {
    const std::jthread overwriting{[] {
      for (const int number : highest_numbers()) EXPECT_EQ(dup2(STDERR_FILENO, number), number);
    }};
    s.exchange(16 * kMiB);
  });
  streaming.get();
}

using OwnDescriptorsOfAVerbsProgram = OnMovedConnection;

TEST_F(OwnDescriptorsOfAVerbsProgram, AreRefusedToDup2AndGoOnWorking) {
  server.run([] {
    ibv_context** devices = must(rdma_get_devices(nullptr));
    ibv_pd* pd = must(ibv_alloc_pd(devices[0]));
    std::ignore = highest_numbers();
    EXPECT_EQ(outcome(dup2(STDERR_FILENO, devices[0]->async_fd)), -EBUSY);
    must(ibv_destroy_cq(must(ibv_create_cq(devices[0], 1, nullptr, nullptr, 0))));
    must(ibv_dealloc_pd(pd));
    rdma_free_devices(devices);
  });
  connection.round_trip();
}

TEST_P(OwnDescriptors, SelectOverEveryPossibleNumberReadsNoMoreOfItsSetThanTheKernelWould) {
  a.send(1);
  b([](Socket& s) {
    const Pages pages{2 * static_cast<std::size_t>(getpagesize())};
    must(mprotect(pages.data() + pages.size() / 2, pages.size() / 2, PROT_NONE));
    auto* const set = new (pages.data() + pages.size() / 2 - sizeof(fd_set)) fd_set{};
    FD_SET(s.fd, set);
    timeval timeout{.tv_sec = kTimeout.count()};
    EXPECT_EQ(outcome(select(highest_numbers().front() + 1, set, nullptr, nullptr, &timeout)), 1);
  });
}

}  // namespace
}  // namespace verbena::test
