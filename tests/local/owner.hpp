#pragma once

#include <sys/mman.h>

#include "local/ways.hpp"

namespace verbena::test {

inline constexpr std::size_t kSize = 256 * kKiB;
inline constexpr Pattern kContents{1};
inline constexpr Pattern kOther{2};

inline void map_afresh(const Pages& pages, const Pattern& contents) {
  must(munmap(pages.data(), pages.size()));
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
  ASSERT_EQ(mmap(pages.data(), pages.size(), PROT_READ | PROT_WRITE, flags, -1, 0), pages.data());
  contents.fill(pages.span());
}

// A process that registers memory of its own choosing, and a peer that reaches for it.
class Owner {
 public:
  // Runs test(Owner&) in a new process, whose settings and address space no other test has touched.
  template <class Test>
  static void run(const char* setting, const Test& test) {
    Child{{setting}}.run([test] {
      Owner owner;
      test(owner);
    });
  }

  Region expose(std::span<char> memory, unsigned access = kFullAccess) const {
    return Region::of(node().keep(ibv_reg_mr(node().pd.get(), memory.data(), memory.size(), access)));
  }
  void withdraw(const Region& region) const { here.deregister(region); }
  Node& node() const { return here.node(); }

  // The peer writes `data` to the start of the region.
  ibv_wc_status peer_writes(const Region& region, Pattern data, std::size_t length) const {
    there.run([=](Node& theirs) { data.fill({theirs.region(), length}); });
    return there.perform(there.request(IBV_WR_RDMA_WRITE, region, length));
  }
  bool peer_reads(const Region& region, Pattern expected, std::size_t length) const {
    return there.perform(there.request(IBV_WR_RDMA_READ, region, length)) == IBV_WC_SUCCESS &&
           there.run([=](Node& theirs) {
             return expected.is_in({theirs.region(), length});
           });
  }

  // Each sees what the other stores in `memory`, which lies in the region. Its contents are put back afterwards.
  testing::AssertionResult shares(Region region, std::span<char> memory) {
    const std::string before{memory.begin(), memory.end()};
    const Pattern ours{++seed_}, theirs{++seed_};
    region.address = address_of(memory.data());
    ours.fill(memory);
    if (!peer_reads(region, ours, memory.size())) return testing::AssertionFailure() << "the peer read other bytes";
    if (peer_writes(region, theirs, memory.size()) != IBV_WC_SUCCESS || !theirs.is_in(memory)) {
      return testing::AssertionFailure() << "the peer's bytes did not arrive";
    }
    before.copy(memory.data(), memory.size());
    return testing::AssertionSuccess();
  }

  Child peer;
  const Pair pair = connected({.size = kMiB}, &peer);
  const End& here = pair.a;
  const End& there = pair.b;

 private:
  std::uint64_t seed_ = 1000;
};

}  // namespace verbena::test
