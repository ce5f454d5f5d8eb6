// What a request does to the responder's memory. Whichever process has the memory mapped performs it.
#pragma once

#include <atomic>
#include <cstring>

#include "base/copy.hpp"

namespace verbena::shm {

struct Access {
  enum class Kind : std::uint8_t { write, store, read, compare_swap, fetch_add };

  Kind kind;
  std::uint64_t compare_add;
  std::uint64_t swap;

  bool returns_data() const { return kind >= Kind::read; }
  bool changes_memory() const { return kind != Kind::read; }
  // Such an access must be one instruction on the target word itself.
  bool is_atomic() const { return kind != Kind::write && kind != Kind::read; }

  // `memory` is the responder's, and `bytes` the requester's.
  void perform(std::byte* memory, std::byte* bytes, std::uint32_t size) const {
    if (kind == Kind::write) [[likely]]
      return copy_bytes_in_order(memory, bytes, size);
    if (kind == Kind::read) return copy_bytes(bytes, memory, size);
    const std::atomic_ref word{*reinterpret_cast<std::uint64_t*>(memory)};
    std::uint64_t value = compare_add;
    if (kind == Kind::store) {
      std::memcpy(&value, bytes, sizeof value);
      return word.store(value);
    }
    if (kind == Kind::compare_swap) {
      word.compare_exchange_strong(value, swap);
    } else {
      value = word.fetch_add(value);
    }
    std::memcpy(bytes, &value, sizeof value);
  }
};

}  // namespace verbena::shm
