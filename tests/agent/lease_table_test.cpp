#include "agent/lease_table.hpp"

#include <gtest/gtest.h>

namespace verbena::agent {
namespace {

using fabric::protocol::Bind;
using fabric::protocol::Listen;

constexpr auto kFresh = LeaseTable::Claim::fresh;
constexpr IpAddress kOne = IpAddress::ipv4(127, 0, 0, 1);
constexpr IpAddress kTwo = IpAddress::ipv4(127, 0, 0, 2);
constexpr IpAddress kAny4 = IpAddress::ipv4(0, 0, 0, 0);
constexpr IpAddress kAny6{};

TEST(LeaseTable, BindsClashAsOnLinux) {
  struct Row {
    const char* name;
    Bind a, b;
    int error;
  };
  const Row rows[] = {
      {"same address", {.address = kOne}, {.address = kOne}, EADDRINUSE},
      {"two loopback addresses", {.address = kOne}, {.address = kTwo}, 0},
      {"a wildcard", {.address = kAny4}, {.address = kOne}, EADDRNOTAVAIL},
      {"two wildcards", {.address = kAny4}, {.address = kAny4}, EADDRNOTAVAIL},
      {"dual stack", {.address = kAny6}, {.address = kOne}, EADDRNOTAVAIL},
      {"IPv6 only", {.address = kAny6, .ipv6_only = 1}, {.address = kAny4}, 0},
      {"reuse by one", {.address = kOne, .reuse_address = 1}, {.address = kOne}, EADDRINUSE},
      {"reuse by both", {.address = kOne, .reuse_address = 1}, {.address = kOne, .reuse_address = 1}, 0},
      {"two port spaces", {.address = kOne, .port_space = 1}, {.address = kOne}, 0}};
  for (Row row : rows) {
    row.a.port = row.b.port = 5000;
    for (const auto& [first, second] : {std::pair{row.a, row.b}, std::pair{row.b, row.a}}) {
      LeaseTable table{0};
      ASSERT_EQ(table.bind(1, first, kFresh).error, 0);
      EXPECT_EQ(table.bind(2, second, kFresh).error, row.error) << row.name;
    }
  }
}

TEST(LeaseTable, ReuseEndsAtListen) {
  const Bind reusing{.handle = 1, .address = kOne, .port = 5000, .reuse_address = 1};
  const Listen listen{.handle = 2, .service_id = 5000, .binding = 1};
  LeaseTable table{0};
  ASSERT_EQ(table.bind(1, reusing, kFresh).error, 0);
  ASSERT_EQ(table.bind(2, reusing, kFresh).error, 0);
  EXPECT_EQ(table.listen(1, listen, kFresh).error, EADDRINUSE);
  table.release_all(2);
  EXPECT_EQ(table.listen(1, listen, kFresh).error, 0);
  EXPECT_EQ(table.bind(2, reusing, kFresh).error, EADDRINUSE);
}

TEST(LeaseTable, GivesOutEveryEphemeralPortOnce) {
  LeaseTable table{12345};
  std::set<std::uint16_t> ports;
  for (std::uint64_t handle = 1; handle <= LeaseTable::kEphemeralPorts; ++handle) {
    ports.insert(table.bind(1, {.handle = handle, .address = kOne}, kFresh).port);
  }
  EXPECT_EQ(ports.size(), LeaseTable::kEphemeralPorts);
  EXPECT_EQ(*ports.begin(), 32768);
  EXPECT_EQ(table.bind(2, {.address = kOne}, kFresh).error, EADDRNOTAVAIL);
  table.release(1, 77);
  EXPECT_EQ(table.bind(2, {.address = kOne}, kFresh).error, 0);
}

TEST(LeaseTable, ListenersShareAServiceIfNoRequestFitsBoth) {
  const auto comparing = [](std::uint32_t offset, std::uint8_t first, std::uint8_t second) {
    return Listen{.service_id = 9, .compare_offset = offset, .compare_length = 2, .compare = {first, second}};
  };
  LeaseTable table{0};
  ASSERT_EQ(table.listen(1, comparing(0, 1, 2), kFresh).error, 0);
  EXPECT_EQ(table.listen(2, {.service_id = 9}, kFresh).error, EADDRINUSE);
  EXPECT_EQ(table.listen(2, comparing(1, 2, 3), kFresh).error, EADDRINUSE);
  EXPECT_EQ(table.listen(2, comparing(215, 2, 3), kFresh).error, EINVAL);
  ASSERT_EQ(table.listen(2, comparing(1, 7, 3), kFresh).error, 0);
  using Data = std::vector<std::uint8_t>;
  EXPECT_EQ(table.listener_for(0, 9, Data{1, 2, 3}), 1);
  EXPECT_EQ(table.listener_for(0, 9, Data{1, 7, 3}), 2);
  EXPECT_EQ(table.listener_for(0, 9, Data{1, 7}), std::nullopt);
}

}  // namespace
}  // namespace verbena::agent
