// The private records of glibc's malloc, from which the hooks work out what a call of it has unmapped.
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>

#include <array>
#include <span>

#include "base/immovable.hpp"
#include "base/saved_errno.hpp"
#include "linux/memory_hooks/hooks.hpp"

namespace verbena::memory_hooks {

// The header that glibc's malloc puts before each block. It is only ever read, and only for a block of glibc's own.
class Chunk {
 public:
  static const Chunk& of(const void* block) { return static_cast<const Chunk*>(block)[-1]; }

  std::uint64_t address() const { return reinterpret_cast<std::uint64_t>(this); }
  std::size_t size() const { return word() & ~std::size_t{7}; }
  bool has_own_mapping() const { return (word() & 2) != 0; }
  bool is_in_thread_heap() const { return (word() & 4) != 0; }

  // These two are not for a chunk with its own mapping. Other threads may be changing the neighbours.
  std::size_t free_bytes_before() const {
    return (word() & 1) != 0 ? 0 : __atomic_load_n(&previous_size_, __ATOMIC_RELAXED);
  }
  const Chunk& next() const { return *reinterpret_cast<const Chunk*>(address() + size()); }

 private:
  std::size_t word() const { return __atomic_load_n(&size_and_flags_, __ATOMIC_RELAXED); }

  std::size_t previous_size_;
  std::size_t size_and_flags_;
};

// The size of a heap, or 0 if it is gone. Any thread may unmap a heap other than the first, so the field cannot be
// loaded. But a futex requeue of no waiters tells whether it has a given value, or fails with EFAULT. A heap shrinks by
// whole pages, and each of those costs more to release than one such call.
inline std::size_t probe_size(const std::size_t* size, std::size_t before) {
  static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);
  const SavedErrno saved_errno;
  for (std::size_t guess = before; guess != 0 && guess <= before; guess -= getpagesize()) {
    const bool is_equal = syscall(SYS_futex, size, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0, size, guess) >= 0;
    if (!is_equal && errno == EAGAIN) continue;
    return is_equal ? guess : errno == EFAULT ? 0 : before;
  }
  return before;
}

// Reports the pages that glibc gives back from a thread's arena while this lasts, because a chunk is freed.
//
// Such an arena is a chain of heaps. Freeing may unmap the last heaps of the chain, and shrink the one before them.
class ThreadHeapWatch : Immovable {
 public:
  [[gnu::noinline]] ThreadHeapWatch(const Call& call, const Chunk& freed) : call_(call) {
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

  [[gnu::noinline]] ~ThreadHeapWatch() {
    for (const Before& before : std::span{heaps_.data(), count_}) {
      const std::size_t now = before.is_first ? before.heap->load_size() : probe_size(&before.heap->size, before.size);
      const std::uint64_t start = address_of(before.heap);
      call_.has_unmapped({start + now, start + before.size},
                         now == 0 ? os::Unmapping::free_unmapped : os::Unmapping::free_discarded);
      if (now != 0) return;
    }
  }

 private:
  static constexpr std::uint64_t kHeapAlignment = 64 << 20;
  static constexpr std::size_t kLeastThatTrims = 64 << 10;  // The size of the merged free chunk.

  // The start of glibc's heap_info.
  struct Heap {
    const void* arena;
    const Heap* previous;
    std::size_t size;

    std::size_t load_size() const { return __atomic_load_n(&size, __ATOMIC_RELAXED); }
  };
  struct Before {
    const Heap* heap;
    std::size_t size;
    bool is_first;
  };

  const Call& call_;
  std::size_t count_ = 0;
  std::array<Before, 32> heaps_;  // From the chunk's heap back.
};

}  // namespace verbena::memory_hooks
