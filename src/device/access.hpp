#pragma once

#include "base/copy.hpp"
#include "device/send_request.hpp"

namespace verbena::device {

// What a request does to the responder's memory. Whichever process has the memory mapped performs it.
struct Access {
  enum class Kind : std::uint8_t { write, store, read, compare_swap, fetch_add };

  Kind kind;
  std::uint64_t compare_add;
  std::uint64_t swap;

  static Access of(const SendRequest& request) {
    switch (request.operation->kind) {
      case Operation::Kind::read: return {Kind::read};
      case Operation::Kind::atomic_write: return {Kind::store};
      case Operation::Kind::atomic:
        return {request.operation->completion == IBV_WC_COMP_SWAP ? Kind::compare_swap : Kind::fetch_add,
                request.remote.compare_add, request.remote.swap};
      default: return {Kind::write};
    }
  }

  bool returns_data() const { return kind >= Kind::read; }
  bool changes_memory() const { return kind != Kind::read; }
  // It has to be one instruction on the word itself.
  bool is_atomic() const { return kind != Kind::write && kind != Kind::read; }

  // `bytes` is the requester's side.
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

}  // namespace verbena::device
