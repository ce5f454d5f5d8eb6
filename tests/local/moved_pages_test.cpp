// Under --map always, registration moves private pages onto a memfd. A program must not be able to tell, but for what
// is documented.
#include <liburing.h>
#include <linux/aio_abi.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <algorithm>
#include <fstream>

#include "local/owner.hpp"
#include "os/mapping.hpp"
#include "support/wire.hpp"

namespace verbena::test {
namespace {

bool is_zero(std::span<const char> memory) {
  return std::all_of(memory.begin(), memory.end(), [](char byte) { return byte == 0; });
}

std::size_t count_mappings() {
  std::ifstream maps{"/proc/self/maps"};
  return static_cast<std::size_t>(std::count(std::istreambuf_iterator<char>{maps}, {}, '\n'));
}

class MovedPages : public testing::Test {
  void SetUp() override {
    if (kSanitized) GTEST_SKIP() << kPagesNeverMove;
  }
};

TEST_F(MovedPages, AreOnlyTheWholeOnesAndComeBackWithTheLastRegion) {
  Owner::run(kAlways, [](Owner& owner) {
    const Pages pages{kSize, kContents};
    const std::span memory = pages.span().subspan(100, kSize - 200);
    const Region first = owner.expose(memory), second = owner.expose(memory);
    EXPECT_FALSE(is_on_memfd(&memory.front()));
    EXPECT_FALSE(is_on_memfd(&memory.back()));
    EXPECT_TRUE(owner.shares(first, memory));
    owner.withdraw(first);
    EXPECT_TRUE(is_on_memfd(&memory[kSize / 2]));
    EXPECT_TRUE(owner.shares(second, memory));
    owner.withdraw(second);
    EXPECT_FALSE(is_on_memfd(&memory[kSize / 2]));
    EXPECT_TRUE(kContents.is_in(pages.span()));
  });
}

TEST_F(MovedPages, AreNeverThoseOfAStackOrOfAnOnDemandRegion) {
  Owner::run(kAlways, [](Owner& owner) {
    std::array<char, 64 * kKiB> stack{};
    const Pages pages{kSize, kContents};
    const Region on_stack = owner.expose(stack);
    const Region on_demand = owner.expose(pages.span(), kRemoteAccess | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_ON_DEMAND);
    EXPECT_FALSE(is_on_memfd(&stack[stack.size() / 2]));
    EXPECT_FALSE(is_on_memfd(pages.data()));
    EXPECT_TRUE(owner.shares(on_stack, stack));
    EXPECT_TRUE(owner.shares(on_demand, pages.span()));
    owner.withdraw(on_stack);
  });
}

TEST_F(MovedPages, AreNeverThoseOfALiveUnmovedRegion) {
  Owner::run(kAlways, [](Owner& owner) {
    const Pages pages{kSize, kContents};
    const std::span half = pages.span().first(kSize / 2);
    must(madvise(half.data(), half.size(), MADV_DONTDUMP));
    const Region unmoved = owner.expose(half);
    must(madvise(half.data(), half.size(), MADV_DODUMP));
    const Region whole = owner.expose(pages.span());
    EXPECT_FALSE(is_on_memfd(half.data()));
    EXPECT_TRUE(owner.shares(unmoved, half));
    EXPECT_TRUE(owner.shares(whole, pages.span()));
  });
}

TEST_F(MovedPages, SurviveRandomOverlappingRegistrationsAndLeaveNothingBehind) {
  Owner::run(kAlways, [](Owner& owner) {
    const Pages pages{kSize, kContents};
    const std::size_t mappings_before = count_mappings();
    std::mt19937 random{1};
    std::vector<std::pair<Region, std::span<char>>> live;
    for (int step = 0; step < 600; ++step) {
      std::shuffle(live.begin(), live.end(), random);
      if (random() % 8 < live.size()) {
        owner.withdraw(live.back().first);
        live.pop_back();
      } else {
        const std::size_t offset = random() % (kSize / 2) & (random() % 2 == 0 ? ~0U : ~0xfffU);
        const std::span memory = pages.span().subspan(offset, 1 + random() % (kSize / 2));
        live.emplace_back(owner.expose(memory), memory);
      }
      if (!live.empty()) {
        ASSERT_TRUE(owner.shares(live.front().first, live.front().second)) << "step " << step;
      }
      ASSERT_TRUE(kContents.is_in(pages.span())) << "step " << step;
    }
    for (const auto& [region, memory] : live) owner.withdraw(region);
    for (std::size_t at = 0; at < kSize; at += os::page_size()) EXPECT_FALSE(is_on_memfd(pages.data() + at));
    EXPECT_LE(count_mappings(), mappings_before + kSize / os::page_size() + 16);
  });
}

TEST_F(MovedPages, AreCopiedForAForkedChild) {
  Owner::run(kAlways, [](Owner& owner) {
    const Pages pages{kSize, kContents};
    const Region region = owner.expose(pages.span());
    ASSERT_TRUE(is_on_memfd(pages.data()));
    const auto has_its_own_copy = [&] {
      EXPECT_TRUE(kContents.is_in(pages.span()));
      kOther.fill(pages.span());
      in_forked_child([&] { EXPECT_TRUE(kOther.is_in(pages.span())); });
    };
    in_forked_child(has_its_own_copy);
    EXPECT_TRUE(kContents.is_in(pages.span()));
    EXPECT_TRUE(owner.shares(region, pages.span()));
    owner.withdraw(region);
    in_forked_child(has_its_own_copy);
    EXPECT_TRUE(kContents.is_in(pages.span()));
  });
}

TEST_F(MovedPages, OfTheHeapSurviveForkReallocAndFree) {
  Owner::run(kAlways, [](Owner& owner) {
    for (const std::size_t size : {40 * kKiB, 900 * kKiB}) {  // From the arena, and from mmap.
      char* block = must(static_cast<char*>(std::malloc(size)));
      kContents.fill({block, size});
      const Region region = owner.expose({block, size});
      EXPECT_TRUE(is_on_memfd(block + size / 2));
      in_forked_child([&] {
        EXPECT_TRUE(kContents.is_in({must(static_cast<char*>(std::realloc(block, 2 * size))), size}));
      });
      block = must(static_cast<char*>(std::realloc(block, 30 * size)));
      owner.withdraw(region);
      EXPECT_TRUE(kContents.is_in({block, size}));
      std::free(block);
      malloc_trim(0);
      block = must(static_cast<char*>(std::calloc(size, 1)));
      EXPECT_TRUE(is_zero({block, size}));
      std::free(block);
    }
  });
}

TEST_F(MovedPages, KeepTheirContentsThroughMremap) {
  Owner::run(kAlways, [](Owner& owner) {
    for (const bool while_registered : {true, false}) {
      const Pages pages{kSize, kContents}, neighbour{kSize, kOther}, destination{4 * kSize};
      const Region region = owner.expose(pages.span()), next = owner.expose(neighbour.span());
      if (!while_registered) owner.withdraw(region);
      ASSERT_EQ(mremap(pages.data(), kSize, 4 * kSize, MREMAP_MAYMOVE | MREMAP_FIXED, destination.data()),
                destination.data());
      map_afresh(pages, kOther);
      if (while_registered) owner.withdraw(region);
      EXPECT_TRUE(kContents.is_in(destination.span().first(kSize)));
      EXPECT_TRUE(is_zero(destination.span().subspan(kSize)));
      EXPECT_TRUE(kOther.is_in(pages.span()));
      const Region grown = owner.expose(destination.span());
      EXPECT_TRUE(owner.shares(grown, destination.span()));
      EXPECT_TRUE(kOther.is_in(neighbour.span()));
      for (const Region& each : {grown, next}) owner.withdraw(each);
    }
  });
}

TEST_F(MovedPages, OutliveMunmapAndDoNotShadowWhatIsMappedNext) {
  Owner::run(kAlways, [](Owner& owner) {
    const Pages pages{kSize, kContents};
    const Region stale = owner.expose(pages.span());
    map_afresh(pages, kOther);
    EXPECT_TRUE(owner.peer_reads(stale, kContents, kSize));
    EXPECT_EQ(owner.peer_writes(stale, Pattern{3}, kSize), IBV_WC_SUCCESS);
    const Region fresh = owner.expose(pages.span());
    EXPECT_TRUE(owner.shares(fresh, pages.span()));
    owner.withdraw(stale);
    EXPECT_TRUE(owner.shares(fresh, pages.span()));
    EXPECT_TRUE(kOther.is_in(pages.span()));
  });
}

TEST_F(MovedPages, AreZeroedByMadvise) {
  Owner::run(kAlways, [](Owner& owner) {
    const Pages pages{kSize, kContents};
    const Region region = owner.expose(pages.span());
    must(madvise(pages.data(), kSize / 2, MADV_DONTNEED));
    EXPECT_TRUE(is_zero(pages.span().first(kSize / 2)));
    EXPECT_TRUE(owner.peer_reads(region, kContents, kSize));
    owner.withdraw(region);
    EXPECT_TRUE(is_zero(pages.span().first(kSize / 2)));
    EXPECT_TRUE(kContents.from(kSize / 2).is_in(pages.span().last(kSize / 2)));
    must(madvise(pages.data(), kSize, MADV_DONTNEED));
    EXPECT_TRUE(is_zero(pages.span()));
  });
}

constexpr std::array<int (*)(void*), 5> kAttributeSetters{
    [](void* start) { return mlock(start, kSize); }, [](void* start) { return madvise(start, kSize, MADV_DONTDUMP); },
    [](void* start) { return madvise(start, kSize, MADV_RANDOM); },
    [](void* start) { return madvise(start, kSize, MADV_DONTFORK); },
    [](void* start) { return madvise(start, kSize, MADV_WIPEONFORK); }};

TEST_F(MovedPages, AreNeverThoseOfAMappingWithAttributes) {
  Owner::run(kAlways, [](Owner& owner) {
    for (const auto set : kAttributeSetters) {
      const Pages pages{kSize, kContents};
      must(set(pages.data()));
      const std::string before = areas_in(pages.span()).at(0).flags;
      const Region region = owner.expose(pages.span());
      EXPECT_EQ(areas_in(pages.span()).at(0).flags, before);
      owner.withdraw(region);
    }
  });
}

TEST_F(MovedPages, KeepAttributesThatTheyGetWhileRegistered) {
  Owner::run(kAlways, [](Owner& owner) {
    for (const auto set : std::span{kAttributeSetters}.first(3)) {
      const Pages pages{kSize, kContents}, unregistered{kSize, kContents};
      const Region region = owner.expose(pages.span());
      ASSERT_TRUE(is_on_memfd(pages.data()));
      for (const Pages* each : {&pages, &unregistered}) must(set(each->data()));
      owner.withdraw(region);
      EXPECT_EQ(areas_in(pages.span()).at(0).flags, areas_in(unregistered.span()).at(0).flags);
    }
  });
}

TEST_F(MovedPages, JoinTheirOldMappingAgain) {
  Owner::run(kAlways, [](Owner& owner) {
    for (const std::size_t offset : {std::size_t{0}, kMiB, 2 * kMiB}) {
      const Pages pages{7 * kMiB, kContents};
      owner.withdraw(owner.expose(pages.span().subspan(offset, 5 * kMiB)));
      EXPECT_EQ(areas_in(pages.span()).size(), 1U);
      EXPECT_TRUE(kContents.is_in(pages.span()));
    }
  });
}

TEST_F(MovedPages, NeitherLeaveNorReturnWhileTheKernelMayBeUsingPages) {
  io_uring probe{};
  if (io_uring_queue_init(1, &probe, 0) != 0) GTEST_SKIP() << "this machine forbids io_uring";
  io_uring_queue_exit(&probe);
  Owner::run(kAlways, [](Owner& owner) {
    const Pages moved{kSize, kContents}, unmoved{kSize, kContents};
    const Region region = owner.expose(moved.span());
    io_uring ring{};
    must(-io_uring_queue_init(1, &ring, 0));
    owner.withdraw(region);
    EXPECT_TRUE(is_on_memfd(moved.data()));
    in_forked_child([&] { EXPECT_TRUE(kContents.is_in(moved.span())); });
    const Region second = owner.expose(unmoved.span());
    EXPECT_FALSE(is_on_memfd(unmoved.data()));
    owner.withdraw(second);

    io_uring_queue_exit(&ring);
    owner.withdraw(owner.expose(unmoved.span()));
    EXPECT_FALSE(is_on_memfd(moved.data()));
    EXPECT_TRUE(kContents.is_in(moved.span()));

    if (aio_context_t context = 0; syscall(SYS_io_setup, 1, &context) == 0) {
      owner.expose(unmoved.span());
      EXPECT_FALSE(is_on_memfd(unmoved.data()));
    }
  });
}

TEST_F(MovedPages, KeepAProtectionThatTheProgramGaveThem) {
  Owner::run(kAlways, [](Owner& owner) {
    const Pages pages{kSize, kContents};
    const Region region = owner.expose(pages.span());
    must(mprotect(pages.data(), kSize / 2, PROT_READ));
    owner.withdraw(region);
    EXPECT_TRUE(kContents.is_in(pages.span()));
    EXPECT_EQ(refusal(ibv_reg_mr(owner.node().pd.get(), pages.data(), kSize, kFullAccess)), EFAULT);
  });
}

TEST_F(MovedPages, ComeBackWithoutLosingAWriteOfAThreadThatStartedLater) {
  Owner::run(kAlways, [](Owner& owner) {
    for (int attempt = 0; attempt < 20; ++attempt) {
      const Pages pages{4 * kMiB};
      const Region region = owner.expose(pages.span());
      ASSERT_TRUE(is_on_memfd(pages.data()));
      const auto counter = [&](std::size_t at) { return reinterpret_cast<volatile std::size_t*>(pages.data() + at); };
      std::atomic<std::size_t> rounds = 0;
      std::jthread writer{[&](const std::stop_token& stop) {
        for (; !stop.stop_requested(); ++rounds) {
          for (std::size_t at = 0; at < pages.size(); at += 4 * kKiB) *counter(at) = *counter(at) + 1;
        }
      }};
      while (attempt % 2 == 0 && rounds == 0) std::this_thread::yield();  // Otherwise it is still touching new pages.
      owner.withdraw(region);
      writer = {};
      for (std::size_t at = 0; at < pages.size(); at += 4 * kKiB) ASSERT_EQ(+*counter(at), rounds) << "at " << at;
    }
  });
}

// These matter most on the wire, where the service thread serves the peer.
using MovingPages = MovedPages;

auto start_adding_until_failure(const Owner& owner) {
  return owner.there.start([qp = owner.there.qp, add = owner.there.request(IBV_WR_ATOMIC_FETCH_AND_ADD)](Node& node) {
    while (node.perform(qp, add) == IBV_WC_SUCCESS) continue;
  });
}

TEST_F(MovingPages, DoNotDeadlockWithFork) {
  Owner::run(kAlways, [](Owner& owner) {
    alarm(2 * kTimeout.count());
    const auto adding = start_adding_until_failure(owner);
    std::atomic<int> moves = 0;
    std::jthread registering{[&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); ++moves) {
        const Pages pages{kSize, kContents};
        own(ibv_reg_mr(owner.node().pd.get(), pages.data(), kSize, kFullAccess));
      }
    }};
    for (int forks = 0; forks < 100 || moves < 100; ++forks) in_forked_child([] {});
    registering = {};
    EXPECT_EQ(owner.here.state(), IBV_QPS_RTS);
    owner.here.deregister(owner.here.card.region);
    adding.get();
  });
}

TEST_F(MovingPages, LetPeersBeServedMeanwhile) {
  if (!is_on_wire()) GTEST_SKIP() << "through memory, the peer serves itself";
  Owner::run(kAlways, [](Owner& owner) {
    const auto adding = start_adding_until_failure(owner);
    const Pages pages{64 * kMiB, kContents};
    const auto is_half_moved = [&] { return is_on_memfd(&pages.span().front()) && !is_on_memfd(&pages.span().back()); };
    std::atomic<bool> was_served = false;
    std::jthread watching{[&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        if (!is_half_moved()) continue;
        const std::uint64_t before = owner.here.word(0);
        while (is_half_moved()) was_served = was_served || (owner.here.word(0) > before + 1 && is_half_moved());
      }
    }};
    EXPECT_TRUE(eventually([&] { return owner.withdraw(owner.expose(pages.span())), was_served.load(); }));
    watching = {};
    owner.here.deregister(owner.here.card.region);
    adding.get();
  });
}

}  // namespace
}  // namespace verbena::test
