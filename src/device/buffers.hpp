#pragma once

#include <algorithm>

#include "base/copy.hpp"
#include "device/records.hpp"

namespace verbena::device {

// Memory that has passed the checks, by its address in the process that owns it.
struct Buffer {
  std::uint64_t address;
  std::uint32_t length;
  std::uint32_t key;
  const KeyRecord* record;  // Null for inline data.

  std::byte* data() const { return reinterpret_cast<std::byte*>(address); }  // In the owner only.
};

// The buffers of one message, in order. None is empty.
class Buffers {
 public:
  Buffers() {}  // NOLINT(modernize-use-equals-default): the list is large and need not be cleared.

  void add(const Buffer& buffer) { list_[count_++] = buffer; }
  const Buffer* begin() const { return list_.data(); }
  const Buffer* end() const { return list_.data() + count_; }

  // The rest of the buffer that holds the byte at `offset`.
  Buffer from(std::uint32_t offset) const {
    const Buffer* buffer = begin();
    for (; offset >= buffer->length; ++buffer) offset -= buffer->length;
    return {buffer->address + offset, buffer->length - offset, buffer->key, buffer->record};
  }

  // Both are for the owner only.
  void gather(std::byte* to) const {
    for (const Buffer& buffer : *this) {
      copy_bytes(to, buffer.data(), buffer.length);
      to += buffer.length;
    }
  }
  void scatter(std::uint32_t offset, const std::byte* bytes, std::uint32_t size) const {
    for (std::uint32_t done = 0; done < size;) {
      const Buffer buffer = from(offset + done);
      const std::uint32_t part = std::min(buffer.length, size - done);
      copy_bytes(buffer.data(), bytes + done, part);
      done += part;
    }
  }

 private:
  std::uint32_t count_ = 0;
  std::array<Buffer, kMaxSge> list_;
};

}  // namespace verbena::device
