#include "os/biased_lock.hpp"

#include <gmock/gmock.h>

#include <mutex>
#include <thread>
#include <vector>

namespace verbena::test {
namespace {

// The intruder comes seldom enough for the other thread to win the bias back each time.
TEST(BiasedLock, ExcludesAThreadThatKeepsTakingTheBiasAway) {
  os::BiasedLock::enable_bias();
  os::BiasedLock lock;
  volatile std::uint64_t total = 0;
  const auto add_one = [&] {
    const std::scoped_lock locked{lock};
    const std::uint64_t before = total;
    for (int wait = 0; wait < 20; ++wait) total = 0;
    total = before + 1;
  };
  constexpr std::uint64_t kIntrusions = 1000;
  std::atomic<bool> is_over{false};
  std::thread intruder{[&] {
    for (std::uint64_t count = 0; count < kIntrusions; ++count) {
      std::this_thread::sleep_for(std::chrono::microseconds{100});
      add_one();
    }
    is_over = true;
  }};
  std::uint64_t own = 0;
  for (; !is_over; ++own) add_one();
  intruder.join();
  EXPECT_EQ(std::uint64_t{total}, own + kIntrusions);
}

bool earns_the_bias(os::BiasedLock& lock) {
  for (int count = 0; count < 1000; ++count) const std::scoped_lock locked{lock};
  return lock.is_biased_to_this_thread();
}

TEST(BiasedLock, FavoursWhicheverThreadHasHadItToItself) {
  os::BiasedLock::enable_bias();
  os::BiasedLock lock;
  if (!earns_the_bias(lock)) GTEST_SKIP() << "the kernel refuses membarrier";
  for (int round = 0; round < 3; ++round) {
    std::thread{[&] { EXPECT_TRUE(earns_the_bias(lock)); }}.join();
    EXPECT_FALSE(lock.is_biased_to_this_thread());
    EXPECT_TRUE(earns_the_bias(lock));
  }
}

TEST(BiasedLock, ExcludesThreadsThatTakeTheBiasFromEachOther) {
  os::BiasedLock::enable_bias();
  os::BiasedLock lock;
  constexpr std::uint64_t kThreads = 4, kBursts = 100, kBurst = 1500;
  volatile std::uint64_t total = 0;
  const auto add_in_bursts = [&] {
    for (std::uint64_t count = 0; count < kBursts * kBurst; ++count) {
      if (count % kBurst == 0) std::this_thread::sleep_for(std::chrono::microseconds{50});
      const std::scoped_lock locked{lock};
      const std::uint64_t before = total;
      for (int wait = 0; wait < 5; ++wait) total = 0;
      total = before + 1;
    }
  };
  std::vector<std::jthread> threads;
  while (threads.size() < kThreads) threads.emplace_back(add_in_bursts);
  threads.clear();
  EXPECT_EQ(std::uint64_t{total}, kThreads * kBursts * kBurst);
}

}  // namespace
}  // namespace verbena::test
