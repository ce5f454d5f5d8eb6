#include "local/page_moves.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/checkers.hpp"
#include "base/report.hpp"
#include "os/mapping.hpp"

namespace verbena::local {
namespace {

constexpr int kReadWrite = PROT_READ | PROT_WRITE;
constexpr int kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

// The address, or 0.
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

// Calls `visit` with each run of resident or swapped pages, until it says false.
bool for_each_touched_run(os::AddressRange pages, auto visit) {
  constexpr std::uint64_t kPresentOrSwapped = std::uint64_t{3} << 62;
  constexpr std::uint64_t kLongestRun = 16 << 20;
  const os::Fd pagemap{open("/proc/thread-self/pagemap", O_RDONLY | O_CLOEXEC)};
  const std::uint64_t page = os::page_size();
  std::array<std::uint64_t, 1024> entries;
  os::AddressRange run{pages.begin, pages.begin};
  for (std::uint64_t address = pages.begin; address < pages.end;) {
    const std::uint64_t count = std::min<std::uint64_t>(entries.size(), (pages.end - address) / page);
    const auto buffer = reinterpret_cast<std::uint64_t>(entries.data());
    if (!copy_all(SYS_pread64, pagemap.get(), {buffer, buffer + count * 8}, address / page * 8)) return false;
    for (std::uint64_t i = 0; i < count; ++i, address += page) {
      if ((entries[i] & kPresentOrSwapped) == 0) continue;  // NOLINT(clang-analyzer-core.Undefined*): pread filled it.
      if (run.end != address || run.size() >= kLongestRun) {
        if (!visit(run)) return false;
        run.begin = address;
      }
      run.end = address + page;
    }
  }
  return visit(run);
}

// Calls `visit` with each part of the area, by its offsets within it, where the file has pages.
bool for_each_data_run(const os::MappedArea& area, int file, auto visit) {
  const std::uint64_t end = area.offset + area.range.size();
  for (std::uint64_t offset = area.offset; offset < end;) {
    const long data = syscall(SYS_lseek, file, offset, SEEK_DATA);
    if (data < 0) return errno == ENXIO;
    if (static_cast<std::uint64_t>(data) >= end) break;
    offset = std::min<std::uint64_t>(syscall(SYS_lseek, file, data, SEEK_HOLE), end);
    if (!visit(os::AddressRange{data - area.offset, offset - area.offset})) return false;
  }
  return true;
}

bool read_area(const os::MappedArea& area, int file, std::uint64_t to) {
  return for_each_data_run(area, file, [&](os::AddressRange run) {
    return copy_all(SYS_pread64, file, {to + run.begin, to + run.end}, area.offset + run.begin);
  });
}

bool share_in_place(os::AddressRange pages, int file, std::uint64_t offset) {
  if (map(pages.begin, pages.size(), MAP_SHARED, file, offset) == 0) return false;
  syscall(SYS_madvise, pages.begin, pages.size(), MADV_DONTFORK);
  return true;
}

// In a mapping of their own, and found from a static variable, because the child may lack parts of its heap.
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

std::optional<std::uint64_t> touched_bytes(os::AddressRange pages, std::uint64_t most) {
  std::uint64_t bytes = 0;
  const auto count = [&](os::AddressRange run) { return (bytes += run.size()) <= most; };
  return for_each_touched_run(pages, count) ? std::optional{bytes} : std::nullopt;
}

bool move_onto_file(os::AddressRange pages, int file, std::uint64_t offset) {
  const auto copy = [&](os::AddressRange run) {
    return copy_all(SYS_pwrite64, file, run, offset + (run.begin - pages.begin));
  };
  return for_each_touched_run(pages, copy) && share_in_place(pages, file, offset);
}

// In place rather than by mremap of a copy, so that the kernel can merge the range with its old neighbours again.
bool move_back_alone(const os::MappedArea& area, int file) {
  // `area` itself may lie in the pages.
  const os::MappedArea moved{.range = area.range, .protection = area.protection, .offset = area.offset};
  if (map(moved.range.begin, moved.range.size(), MAP_PRIVATE | MAP_ANONYMOUS) == 0) return false;
  const bool is_back = read_area(moved, file, moved.range.begin);
  if (!is_back) share_in_place(moved.range, file, moved.offset);
  protect(moved.range, moved.protection);
  return is_back;
}

bool move_back_among_threads(const os::MappedArea& area, int file) {
  if (map(area.range.begin, area.range.size(), MAP_PRIVATE | MAP_NORESERVE, file, area.offset) == 0) return false;
  // A write that changes nothing makes the kernel copy the page, in a way that no other thread's write can slip past.
  const bool is_back = for_each_data_run(area, file, [&](os::AddressRange run) {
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

void copy_pages_before_fork(std::span<const os::MappedArea> areas, int file) {
  if (areas.empty()) return;
  auto* list = reinterpret_cast<ForkCopy*>(map(0, areas.size() * sizeof(ForkCopy), kAnonymous));
  bool is_complete = list != nullptr;
  if (is_complete) fork_copies = {list, areas.size()};
  for (std::size_t i = 0; i < fork_copies.size(); ++i) {
    fork_copies[i] = {areas[i].range, map(0, areas[i].range.size(), kAnonymous), areas[i].protection};
    is_complete = fork_copies[i].copy != 0 && read_area(areas[i], file, fork_copies[i].copy) && is_complete;
  }
  if (!is_complete) report(Error{0, "fork"}, Error{0, "there is no memory to give the child all registered pages"});
}

void drop_copies_in_parent() {
  for (const ForkCopy& entry : fork_copies) {
    if (entry.copy != 0) syscall(SYS_munmap, entry.copy, entry.range.size());
  }
  forget_fork_copies();
}

void place_copies_in_child() {
  for (const ForkCopy& entry : fork_copies) {
    if (entry.copy == 0) continue;
    const std::uint64_t size = entry.range.size();
    syscall(SYS_mremap, entry.copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, entry.range.begin);
    protect(entry.range, entry.protection);
  }
  forget_fork_copies();
}

}  // namespace verbena::local
