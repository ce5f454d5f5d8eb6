#include "memory/linux/coverage.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <random>

namespace verbena::test {
namespace {

std::vector<os::AddressRange> gaps_one_by_one(const std::vector<os::AddressRange>& ranges, os::AddressRange within) {
  std::vector<os::AddressRange> gaps;
  for (std::uint64_t at = within.begin; at < within.end; ++at) {
    if (std::any_of(ranges.begin(), ranges.end(), [at](const auto& range) { return range.contains(at); })) continue;
    if (gaps.empty() || gaps.back().end != at) gaps.push_back({at, at});
    ++gaps.back().end;
  }
  return gaps;
}

TEST(Coverage, AgreesWithAListOfRanges) {
  std::mt19937 random{1};
  const auto any_range = [&](std::uint64_t longest) {
    const std::uint64_t begin = random() % 40;
    return os::AddressRange{begin, begin + 1 + random() % longest};
  };
  memory::Coverage coverage;
  std::vector<os::AddressRange> ranges;
  for (int step = 0; step < 5000; ++step) {
    if (random() % 12 >= ranges.size()) {
      coverage.add(ranges.emplace_back(any_range(10)));
    } else {
      const auto removed = ranges.begin() + static_cast<long>(random() % ranges.size());
      coverage.remove(*removed);
      ranges.erase(removed);
    }
    const os::AddressRange asked = any_range(40);
    ASSERT_EQ(coverage.gaps(asked), gaps_one_by_one(ranges, asked)) << "step " << step;
  }
}

}  // namespace
}  // namespace verbena::test
