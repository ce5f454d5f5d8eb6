#include "os/linux/distant_memory.hpp"

#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>

#include "os/mapping.hpp"

namespace verbena::os {
namespace {

// Mappings grow down from about the loader's address. Where the hint is taken or out of bounds, the kernel chooses.
std::uint64_t next_hint(std::uint64_t size) {
  constexpr std::uint64_t kDistance = std::uint64_t{3} << 37, kSpread = std::uint64_t{1} << 37;
  static constinit std::atomic<std::uint64_t> used{0};
  return page_floor(getauxval(AT_BASE) - kDistance + used.fetch_add(page_ceiling(size)) % kSpread);
}

class DistantPages final : public std::pmr::memory_resource {
  void* do_allocate(std::size_t size, std::size_t /*alignment*/) override {
    const AddressRange pages = map_distant(size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS);
    if (pages.is_empty()) throw std::bad_alloc{};
    return reinterpret_cast<void*>(pages.begin);
  }
  void do_deallocate(void* pages, std::size_t size, std::size_t /*alignment*/) override {
    const auto begin = reinterpret_cast<std::uint64_t>(pages);
    unmap_distant({begin, begin + size});
  }
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }
};

}  // namespace

AddressRange map_distant(std::uint64_t size, int protection, int flags, int file, std::uint64_t offset) {
  const auto begin =
      static_cast<std::uint64_t>(syscall(SYS_mmap, next_hint(size), size, protection, flags, file, offset));
  return begin == ~std::uint64_t{0} ? AddressRange{} : AddressRange{begin, begin + size};
}

void unmap_distant(AddressRange range) { syscall(SYS_munmap, range.begin, range.size()); }

std::pmr::memory_resource* distant_pages() {
  static auto* const pages = new DistantPages;  // Never destroyed: other threads go on during exit.
  return pages;
}

}  // namespace verbena::os
