#pragma once

#include <cstddef>
#include <cstdint>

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

}  // namespace verbena::memory_hooks
