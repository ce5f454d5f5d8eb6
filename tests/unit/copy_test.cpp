#include "base/copy.hpp"

#include <gmock/gmock.h>

#include <random>
#include <vector>

namespace verbena::test {
namespace {

// Both copies must agree with memmove, at the skews that libc is slow at and when the ranges overlap.
TEST(Copy, AgreesWithMemmove) {
  std::mt19937 random{1};
  std::vector<std::byte> original(5 * 4096);
  for (std::byte& byte : original) byte = static_cast<std::byte>(random());
  for (int round = 0; round < 2000; ++round) {
    const std::size_t size = random() % (round % 2 == 0 ? 40 : 6000), from = random() % 4096;
    const std::size_t to = from + (round % 3 == 0 ? 0 : 2 * 4096) + random() % 80;
    std::vector<std::byte> expected = original, plain = original, ordered = original;
    std::memmove(&expected[to], &expected[from], size);
    copy_bytes(&plain[to], &plain[from], size);
    copy_bytes_in_order(&ordered[to], &original[from], size);
    ASSERT_EQ(std::memcmp(plain.data(), expected.data(), expected.size()), 0)
        << size << " from " << from << " to " << to;
    ASSERT_EQ(std::memcmp(ordered.data(), expected.data(), expected.size()), 0)
        << size << " from " << from << " to " << to;
  }
}

}  // namespace
}  // namespace verbena::test
