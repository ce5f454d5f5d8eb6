#include "os/doorbell.hpp"

#include <gmock/gmock.h>
#include <poll.h>

#include <vector>

namespace verbena::test {
namespace {

bool is_ringing(const os::Doorbell& doorbell) {
  pollfd ready{doorbell.fd(), POLLIN, 0};
  return poll(&ready, 1, 0) == 1;
}

TEST(Doorbell, CarriesANumberForThoseWhoKnowItsSecret) {
  const os::Doorbell doorbell = *os::Doorbell::create();
  const os::Ringer ringer = *os::Ringer::create();
  ringer.ring({doorbell.address().name, doorbell.address().secret + 1}, 6);
  EXPECT_FALSE(is_ringing(doorbell));
  ASSERT_TRUE(ringer.ring(doorbell.address(), 7));
  EXPECT_EQ(os::Doorbell::wait(doorbell.fd(), doorbell.address().secret), 7U);
  EXPECT_FALSE(is_ringing(doorbell));
}

TEST(Doorbell, IsGoneOnceClosed) {
  os::Doorbell doorbell = *os::Doorbell::create();
  EXPECT_FALSE(os::Ringer::is_gone(doorbell.address()));
  doorbell.close();
  EXPECT_TRUE(os::Ringer::is_gone(doorbell.address()));
  EXPECT_FALSE(os::Ringer::create()->ring(doorbell.address()));
}

TEST(Ringer, IsNotHeldUpByRingsThatOthersLeaveUnread) {
  const os::Ringer ringer = *os::Ringer::create();
  std::vector<os::Doorbell> doorbells;
  for (int count = 0; count < 200; ++count) {
    const os::Doorbell& doorbell = doorbells.emplace_back(*os::Doorbell::create());
    for (int ring = 0; ring < 8; ++ring) ASSERT_TRUE(ringer.ring(doorbell.address())) << count;
  }
}

}  // namespace
}  // namespace verbena::test
