#include "os/biased_lock.hpp"

#include <gmock/gmock.h>

#include <mutex>
#include <thread>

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

}  // namespace
}  // namespace verbena::test
