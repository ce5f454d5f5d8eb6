// What the device takes of its program's address space and locked memory.
#include <sys/resource.h>

#include "local/owner.hpp"

namespace verbena::test {
namespace {

std::uint64_t own_bytes(const char* field) { return status_field("/proc/self", field) * kKiB; }

class Footprint : public testing::Test {
 protected:
  void SetUp() override {
    if (kSanitized) GTEST_SKIP() << "a sanitizer maps terabytes, and ignores mlockall";
  }

  // Uses each part of a new peer's file: a completion ring, a receive ring, a relay, and its keys.
  static Pair meet(Child& peer, const End& here) {
    Pair pair = connect_newcomer(peer, here);
    EXPECT_TRUE(delivers(pair.a, pair.b));
    EXPECT_TRUE(delivers(pair.b, pair.a));
    EXPECT_EQ(pair.b.perform(pair.b.request(IBV_WR_ATOMIC_FETCH_AND_ADD)), IBV_WC_SUCCESS);
    return pair;
  }
};

TEST_F(Footprint, OfAPeerIsAtMostSixteenMebibytesOfAddressSpace) {
  Owner::run(kAuto, [](Owner& owner) {
    std::array<Child, 5> peers;
    std::vector<Pair> pairs{meet(peers[0], owner.here)};  // By now the service thread has its arena.
    const std::uint64_t before = own_bytes("VmSize");
    for (std::size_t i = 1; i < peers.size(); ++i) pairs.push_back(meet(peers.at(i), owner.here));
    EXPECT_LE(own_bytes("VmSize") - before, (peers.size() - 1) * 16 * kMiB);
  });
}

TEST_F(Footprint, UnderMlockallFitsTheUsualLimit) {
  rlimit limit{};
  must(getrlimit(RLIMIT_MEMLOCK, &limit));
  if (limit.rlim_max < 4 * kMiB) GTEST_SKIP() << "the limit on locked memory is below the usual one";
  Child{}.run([] {
    std::array<Child, 3> peers;
    const rlimit half_the_usual{4 * kMiB, 4 * kMiB};  // The program's own code and data take the rest.
    must(setrlimit(RLIMIT_MEMLOCK, &half_the_usual));
    must(mlockall(MCL_FUTURE));
    const std::uint64_t before = own_bytes("VmRSS");
    const End here;
    std::vector<Pair> pairs;
    pairs.reserve(peers.size());
    for (Child& peer : peers) pairs.push_back(meet(peer, here));
    EXPECT_LE(own_bytes("VmRSS") - before, 6 * kMiB);
    EXPECT_LE(own_bytes("VmLck"), 2 * kMiB);
  });
}

}  // namespace
}  // namespace verbena::test
