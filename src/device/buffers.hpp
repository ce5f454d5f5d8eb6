// The scatter or gather list of a message, after its keys have been checked and its addresses translated.
#pragma once

#include <algorithm>

#include "base/copy.hpp"
#include "device/limits.hpp"
#include "os/address_range.hpp"
#include "shm/records.hpp"

namespace verbena::device {

// `address` is in the process that owns the memory.
struct Buffer {
  std::uint64_t address;
  std::uint32_t length;
  std::uint32_t key;
  const shm::KeyRecord* record;  // The region's record, even if the key is a window's. Null for inline data.

  os::AddressRange range() const { return {address, address + length}; }
  std::byte* data() const { return reinterpret_cast<std::byte*>(address); }  // In the owner only.
};

// The buffers of one message, in order. None is empty.
class Buffers {
 public:
  // A part of the message.
  struct Range {
    std::uint32_t offset;
    std::uint32_t size;
  };

  Buffers() {}  // NOLINT(modernize-use-equals-default): the list is large and need not be cleared.

  void add(const Buffer& buffer) { list_[count_++] = buffer; }
  // Like add, but merges adjacent buffers, and returns false if the list is full.
  bool append(const Buffer& buffer) {
    if (count_ != 0) {
      Buffer& last = list_[count_ - 1];
      if (last.key == buffer.key && last.address + last.length == buffer.address)
        return last.length += buffer.length, true;
    }
    if (count_ == list_.size()) return false;
    add(buffer);
    return true;
  }
  bool empty() const { return count_ == 0; }
  const Buffer* begin() const { return list_.data(); }
  const Buffer* end() const { return list_.data() + count_; }

  // The rest of the buffer that holds the byte at `offset`.
  Buffer from(std::uint32_t offset) const {
    const Buffer* buffer = begin();
    for (; offset >= buffer->length; ++buffer) offset -= buffer->length;
    return {buffer->address + offset, buffer->length - offset, buffer->key, buffer->record};
  }

  // Calls visit(buffer, done) for each piece of a range, where `done` counts the bytes before it.
  void for_each_piece(Range range, auto visit) const {
    for (std::uint32_t done = 0; done < range.size;) {
      Buffer piece = from(range.offset + done);
      piece.length = std::min(piece.length, range.size - done);
      visit(piece, done);
      done += piece.length;
    }
  }

  // Only the process that owns the memory may call the next three.
  void gather(Range range, std::byte* to) const {
    for_each_piece(
        range, [to](const Buffer& piece, std::uint32_t done) { copy_bytes(to + done, piece.data(), piece.length); });
  }
  void gather(std::byte* to) const {
    for (const Buffer& buffer : *this) {
      copy_bytes(to, buffer.data(), buffer.length);
      to += buffer.length;
    }
  }
  void scatter(std::uint32_t offset, const std::byte* bytes, std::uint32_t size) const {
    for_each_piece({offset, size}, [bytes](const Buffer& piece, std::uint32_t done) {
      copy_bytes(piece.data(), bytes + done, piece.length);
    });
  }

 private:
  std::uint32_t count_ = 0;
  std::array<Buffer, 2 * kMaxSge> list_;  // PageWatch may split them.
};

}  // namespace verbena::device
