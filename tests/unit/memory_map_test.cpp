#include "os/memory_map.hpp"

#include <gmock/gmock.h>
#include <sys/mman.h>

#include "os/mapping.hpp"
#include "support/checks.hpp"
#include "support/memory.hpp"

namespace verbena::test {
namespace {

// Only kernels before 6.11 use the text, so each way is held to what was mapped.
TEST(MemoryMap, FindsTheSameAreasByQueryAndByText) {
  const std::size_t page = os::page_size();
  const os::Mapping pages = *os::Mapping::anonymous(5 * page);
  const auto start = reinterpret_cast<std::uint64_t>(pages.data());
  const os::Fd file = make_memfd();
  must(ftruncate(file.get(), 4 * page));
  must(mprotect(pages.data(), 5 * page, PROT_NONE));
  must(mprotect(pages.data() + page, page, PROT_READ | PROT_WRITE));
  must(munmap(pages.data() + 2 * page, page));
  ASSERT_NE(mmap(pages.data() + 3 * page, page, PROT_READ, MAP_SHARED | MAP_FIXED, file.get(), 2 * page), MAP_FAILED);

  const os::AddressRange range{start + page + 1, start + 3 * page + 1};
  const os::MappedArea anonymous{.range = {start + page, start + 2 * page}, .protection = PROT_READ | PROT_WRITE};
  for (const auto& found : {os::MemoryMap{}.areas(range), os::MemoryMap::areas_from_text(range)}) {
    ASSERT_EQ(found.value().size(), 2U);
    EXPECT_EQ(found->front(), anonymous);
    EXPECT_THAT(found->back().name, testing::StartsWith("/memfd:"));
    EXPECT_EQ(found->back(), (os::MappedArea{{start + 3 * page, start + 4 * page},
                                             PROT_READ,
                                             true,
                                             os::FileId::of(file.get()).value(),
                                             2 * page,
                                             found->back().name}));
  }
  EXPECT_TRUE(os::is_mapped(start + page, page));
  EXPECT_FALSE(os::is_mapped(start + page, page + 1));
}

}  // namespace
}  // namespace verbena::test
