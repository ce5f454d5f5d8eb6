#include "memory/linux/page_moves.hpp"

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "memory/memory.hpp"
#include "os/checkers.hpp"
#include "os/mapping.hpp"
#include "report/report.hpp"

namespace verbena::memory {
namespace {

constexpr int kReadWrite = PROT_READ | PROT_WRITE;
constexpr int kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

// Returns the address, or 0 on failure.
std::uint64_t map(std::uint64_t address, std::uint64_t size, int flags, int file = -1, std::uint64_t offset = 0) {
  const long mapped =
      syscall(SYS_mmap, address, size, kReadWrite, flags | (address != 0 ? MAP_FIXED : 0), file, offset);
  return mapped == -1 ? 0 : mapped;
}

void protect(os::AddressRange range, int protection) {
  if (protection != kReadWrite) syscall(SYS_mprotect, range.begin, range.size(), protection);
}

// `call` is SYS_pread64 or SYS_pwrite64.
bool copy_all(long call, int file, os::AddressRange memory, std::uint64_t offset) {
  while (memory.size() != 0) {
    const long copied = syscall(call, file, memory.begin, memory.size(), offset);
    if (copied <= 0) return false;
    memory.begin += copied;
    offset += copied;
  }
  return true;
}

// Calls `visit` with each part of the area, by its offsets within it, where the file has pages. It asks page by page,
// because SEEK_HOLE would search on to the end of the data, however far beyond the area that is.
bool for_each_data_run(const MovedArea& area, auto visit) {
  os::AddressRange run;
  for (std::uint64_t next = 0; next < area.range.size(); next = run.end) {
    const long found = syscall(SYS_lseek, area.file, area.offset + next, SEEK_DATA);
    if (found < 0 && errno != ENXIO) return false;
    if (found < 0 || found - area.offset >= area.range.size()) break;
    const std::uint64_t page = found - area.offset;
    if (page != run.end) {
      if (!visit(run)) return false;
      run.begin = page;
    }
    run.end = page + os::page_size();
  }
  return visit(run);
}

bool read_area(const MovedArea& area, std::uint64_t to) {
  return for_each_data_run(area, [&](os::AddressRange run) {
    return copy_all(SYS_pread64, area.file, {to + run.begin, to + run.end}, area.offset + run.begin);
  });
}

bool share_in_place(os::AddressRange pages, int file, std::uint64_t offset) {
  if (map(pages.begin, pages.size(), MAP_SHARED, file, offset) == 0) return false;
  syscall(SYS_madvise, pages.begin, pages.size(), MADV_DONTFORK);
  return true;
}

// The list is in a mapping of its own, found from a static variable, because the child may lack parts of its heap.
struct ForkCopy {
  os::AddressRange range;
  std::uint64_t copy;
  int protection;
};
std::span<ForkCopy> fork_copies;

void forget_fork_copies() {
  if (!fork_copies.empty()) syscall(SYS_munmap, fork_copies.data(), fork_copies.size_bytes());
  fork_copies = {};
}

}  // namespace

bool is_only_thread() {
  struct stat tasks {};
  return stat("/proc/self/task", &tasks) == 0 && tasks.st_nlink == 2 + 2;  // A link for each thread, "." and "..".
}

bool is_under_memory_checker() {
  return is_under_valgrind() || dlsym(RTLD_DEFAULT, "__sanitizer_get_heap_size") != nullptr;
}

bool move_onto_file(const os::PageMap& page_map, os::AddressRange pages, int file, std::uint64_t offset) {
  const auto copy = [&](os::AddressRange run) {
    return copy_all(SYS_pwrite64, file, run, offset + (run.begin - pages.begin));
  };
  return page_map.for_each_touched_run(pages, copy) && share_in_place(pages, file, offset);
}

// In place rather than by mremap of a copy, so that the kernel can merge the range with its old neighbours again.
bool move_back_alone(MovedArea area, int mmap_flags) {
  if (map(area.range.begin, area.range.size(), MAP_PRIVATE | MAP_ANONYMOUS | mmap_flags) == 0) return false;
  const bool is_back = read_area(area, area.range.begin);
  if (!is_back) share_in_place(area.range, area.file, area.offset);
  protect(area.range, area.protection);
  return is_back;
}

bool move_back_among_threads(const MovedArea& area) {
  if (map(area.range.begin, area.range.size(), MAP_PRIVATE | MAP_NORESERVE, area.file, area.offset) == 0) return false;
  // A write that changes nothing makes the kernel copy the page, in a way that no other thread's write can slip past.
  const bool is_back = for_each_data_run(area, [&](os::AddressRange run) {
    for (std::uint64_t offset = run.begin; offset < run.end; offset += os::page_size()) {
      auto* word = reinterpret_cast<volatile std::uint64_t*>(area.range.begin + offset);
      for (std::uint64_t seen = 0;
           !__atomic_compare_exchange_n(word, &seen, seen, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);) {
      }
    }
    return true;
  });
  protect(area.range, area.protection);
  return is_back;
}

void copy_pages_before_fork(std::span<const MovedArea> areas) {
  if (areas.empty()) return;
  auto* list = reinterpret_cast<ForkCopy*>(map(0, areas.size() * sizeof(ForkCopy), kAnonymous));
  bool is_complete = list != nullptr;
  if (is_complete) fork_copies = {list, areas.size()};
  for (std::size_t i = 0; i < fork_copies.size(); ++i) {
    fork_copies[i] = {areas[i].range, map(0, areas[i].range.size(), kAnonymous), areas[i].protection};
    is_complete = fork_copies[i].copy != 0 && read_area(areas[i], fork_copies[i].copy) && is_complete;
  }
  if (!is_complete)
    report("out-of-resources", Error{0, "fork"}, Error{0, "there is no memory to give the child all registered pages"});
}

void drop_copies() {
  for (const ForkCopy& entry : fork_copies) {
    if (entry.copy != 0) syscall(SYS_munmap, entry.copy, entry.range.size());
  }
  forget_fork_copies();
}

void restore_in_child() {
  for (const ForkCopy& entry : fork_copies) {
    if (entry.copy == 0) continue;
    const std::uint64_t size = entry.range.size();
    syscall(SYS_mremap, entry.copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, entry.range.begin);
    protect(entry.range, entry.protection);
  }
  forget_fork_copies();
}

}  // namespace verbena::memory
