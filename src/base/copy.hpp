// Copying of payloads: memmove without its slow cases, and with the store order that RDMA programs rely on.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/cpu.hpp"

namespace verbena {

// On AMD processors libc's and the kernel's copies drop to a twentieth of their speed when the target's offset in its
// page is just past the source's, as it often is for two buffers from malloc.
bool is_slow_to_copy(std::uintptr_t to, std::uintptr_t from, std::size_t size);

void copy_many_bytes(std::byte* to, const std::byte* from, std::size_t size);

// Non-temporal copy, for a large buffer that another core has read and will read again: writing to memory is quicker
// than taking each cache line from that core. The bytes are visible to it before any later store.
void copy_bytes_past_cache(std::byte* to, const std::byte* from, std::size_t size);

// memmove, without a call for small sizes and without libc's slow alignments.
inline void copy_bytes(std::byte* to, const std::byte* from, std::size_t size) {
  if (size < 8 || size > 16) return copy_many_bytes(to, from, size);
  std::uint64_t first = 0, last = 0;
  std::memcpy(&first, from, 8);
  std::memcpy(&last, from + size - 8, 8);
  std::memcpy(to, &first, 8);
  std::memcpy(to + size - 8, &last, 8);
}

// Stores the last eight bytes after all others, and each of them once: programs spin on the end of a message.
inline void copy_bytes_in_order(std::byte* to, const std::byte* from, std::size_t size) {
  // NOLINTNEXTLINE(modernize-use-using): only a typedef can lower the alignment in every compiler.
  typedef std::uint64_t __attribute__((aligned(1), may_alias)) UnalignedWord;
  if (size >= 8) {
    const std::uint64_t last = *reinterpret_cast<const UnalignedWord*>(from + size - 8);
    if (size > 8) copy_bytes(to, from, size - 8);
    release_fence();
    *reinterpret_cast<volatile UnalignedWord*>(to + size - 8) = last;
    return;
  }
  for (std::size_t i = 0; i < size; ++i) std::atomic_ref{to[i]}.store(from[i], std::memory_order_release);
}

}  // namespace verbena
