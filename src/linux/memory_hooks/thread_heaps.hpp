#pragma once

#include <array>

#include "linux/memory_hooks/chunk.hpp"
#include "linux/memory_hooks/hooks.hpp"

namespace verbena::memory_hooks {

// Reports the pages that glibc gives back from a thread's arena while this lasts, because a chunk is freed.
//
// Such an arena is a chain of heaps. Freeing may unmap the last heaps of the chain, and shrink the one before them.
class ThreadHeapWatch {
 public:
  ThreadHeapWatch(const Call& call, const Chunk& freed);
  ~ThreadHeapWatch();
  ThreadHeapWatch(const ThreadHeapWatch&) = delete;
  ThreadHeapWatch& operator=(const ThreadHeapWatch&) = delete;

 private:
  struct Heap;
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
