#include "os/notifier.hpp"

#include <gmock/gmock.h>
#include <poll.h>

#include <vector>

namespace verbena::test {
namespace {

bool is_ringing(const os::Notifier& notifier) {
  pollfd ready{notifier.fd(), POLLIN, 0};
  return poll(&ready, 1, 0) == 1;
}

TEST(Notifier, CarriesANumberForThoseWhoKnowItsSecret) {
  const os::Notifier notifier = *os::Notifier::create();
  const os::NotifierClient notifier_client = *os::NotifierClient::create();
  notifier_client.notify({notifier.address().name, notifier.address().secret + 1}, 6);
  EXPECT_FALSE(is_ringing(notifier));
  ASSERT_TRUE(notifier_client.notify(notifier.address(), 7));
  EXPECT_EQ(os::Notifier::wait(notifier.fd(), notifier.address()), 7U);
  EXPECT_FALSE(is_ringing(notifier));
}

TEST(Notifier, IsGoneOnceClosed) {
  std::optional notifier = *os::Notifier::create();
  const os::NotifierAddress address = notifier->address();
  EXPECT_FALSE(os::NotifierClient::is_gone(address));
  notifier.reset();
  EXPECT_TRUE(os::NotifierClient::is_gone(address));
  EXPECT_FALSE(os::NotifierClient::create()->notify(address));
}

TEST(NotifierClient, IsNotHeldUpByRingsThatOthersLeaveUnread) {
  const os::NotifierClient notifier_client = *os::NotifierClient::create();
  std::vector<os::Notifier> notifiers;
  for (int count = 0; count < 200; ++count) {
    const os::Notifier& notifier = notifiers.emplace_back(*os::Notifier::create());
    for (int ring = 0; ring < 8; ++ring) ASSERT_TRUE(notifier_client.notify(notifier.address())) << count;
  }
}

}  // namespace
}  // namespace verbena::test
