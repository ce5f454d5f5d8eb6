#include "fabric/gid_table.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace verbena::fabric {
namespace {

constexpr GidEntry kLoopback{IpAddress::ipv4_loopback(), 1};

GidEntry numbered(std::uint8_t number) { return {IpAddress::ipv4(10, 0, 0, number), 2}; }

TEST(GidTable, RepeatsTheFirstAddressUntilThereAreFour) {
  const GidTable table = GidTable::of(std::vector{kLoopback, numbered(1)});
  EXPECT_EQ(table.entry(0), kLoopback);
  EXPECT_EQ(table.entry(1), numbered(1));
  EXPECT_EQ(table.entry(2), kLoopback);
  EXPECT_EQ(table.entry(3), kLoopback);
  EXPECT_EQ(table.entry(4), std::nullopt);
  EXPECT_EQ(table.index_of(IpAddress::ipv4(127, 1, 2, 3)), 0);
  EXPECT_EQ(table.index_of(IpAddress{}), std::nullopt);
}

TEST(GidTable, IndexesStayPutAndOneSlotStaysFree) {
  std::mt19937 random{1};
  GidTable table = GidTable::of(std::vector{kLoopback});
  for (int round = 0; round < 200; ++round) {
    std::vector present{kLoopback};
    for (std::uint8_t number = 0; number < 56; ++number) {
      if (random() % 2 == 0) present.push_back(numbered(number));
    }
    const GidTable before = table;
    table.follow(present);
    std::size_t used = 0;
    for (std::uint32_t index = 0; index < config::kGidTableLength; ++index) {
      const auto is_present = [&](const auto& entry) { return entry && std::ranges::count(present, *entry) == 1; };
      ASSERT_TRUE(!is_present(before.entry(index)) || table.entry(index) == before.entry(index));
      ASSERT_EQ(table.entry(index).has_value(), is_present(table.entry(index)));
      used += table.entry(index).has_value() ? 1 : 0;
    }
    ASSERT_EQ(used, std::min<std::size_t>(present.size() + 3, config::kGidTableLength - 1));
  }
}

}  // namespace
}  // namespace verbena::fabric
