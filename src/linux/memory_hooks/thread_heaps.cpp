#include "linux/memory_hooks/thread_heaps.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>

#include <cerrno>
#include <span>

#include "base/saved_errno.hpp"

namespace verbena::memory_hooks {
namespace {

constexpr std::uint64_t kHeapAlignment = 64 << 20;
constexpr std::size_t kLeastThatTrims = 64 << 10;  // Of the free chunk that results.

// Any thread may unmap a heap other than the first, so its size cannot be loaded. The kernel can be asked whether it
// has a given value, by a requeue of no waiters. A heap shrinks by whole pages, each of which costs more than asking.
// 0 if the heap is gone.
std::size_t probe_size(const std::size_t* size, std::size_t before) {
  static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);
  const SavedErrno saved_errno;
  for (std::size_t guess = before; guess != 0 && guess <= before; guess -= getpagesize()) {
    const bool is_equal = syscall(SYS_futex, size, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0, size, guess) >= 0;
    if (!is_equal && errno == EAGAIN) continue;
    return is_equal ? guess : errno == EFAULT ? 0 : before;
  }
  return before;
}

}  // namespace

// The start of glibc's heap_info.
struct ThreadHeapWatch::Heap {
  const void* arena;
  const Heap* previous;
  std::size_t size;

  std::size_t load_size() const { return __atomic_load_n(&size, __ATOMIC_RELAXED); }
};

ThreadHeapWatch::ThreadHeapWatch(const Call& call, const Chunk& freed) : call_(call) {
  const auto* heap = reinterpret_cast<const Heap*>(freed.address() & ~(kHeapAlignment - 1));
  const std::size_t next_size = freed.next().size();
  const bool borders_top = freed.next().address() + next_size + sizeof(Chunk) >= address_of(heap) + heap->load_size();
  if (!borders_top && freed.free_bytes_before() + freed.size() + next_size < kLeastThatTrims) return;

  // The chunk keeps its heap and those before it mapped.
  for (; heap != nullptr && count_ < heaps_.size(); heap = heap->previous)
    heaps_[count_++] = {heap, heap->load_size(), heap->previous == nullptr};
  const auto is_registered = [&](const Before& one) { return call->may_be_registered(pages_at(one.heap, one.size)); };
  if (count_ > 1 && std::ranges::none_of(std::span{heaps_.data(), count_}, is_registered)) count_ = 0;  // No probing.
}

ThreadHeapWatch::~ThreadHeapWatch() {
  for (const Before& before : std::span{heaps_.data(), count_}) {
    const std::size_t now = before.is_first ? before.heap->load_size() : probe_size(&before.heap->size, before.size);
    const std::uint64_t start = address_of(before.heap);
    call_.has_unmapped({start + now, start + before.size},
                       now == 0 ? os::Unmapping::free_unmapped : os::Unmapping::free_discarded);
    if (now != 0) return;
  }
}

}  // namespace verbena::memory_hooks
