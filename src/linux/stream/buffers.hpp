// Copying between a ring and the iovecs of a read or a write, which may point at bad memory.
#pragma once

#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <span>

#include "base/copy.hpp"
#include "base/function_ref.hpp"
#include "linux/stream/global_lock.hpp"

namespace verbena::stream {

// Runs a copy to or from the program's memory. False if it faults, and the switch's handler has jumped back here.
[[gnu::noinline]] inline bool survives_fault(FunctionRef<void()> copy) {
  sigjmp_buf recovery;
  const bool has_faulted = sigsetjmp(recovery, 0) != 0;
  if (!has_faulted) {
    this_thread().recovery = &recovery;
    std::atomic_signal_fence(std::memory_order_seq_cst);
    copy();
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }
  this_thread().recovery = nullptr;
  return !has_faulted;
}

// What is left of the buffers that a call was given.
class Buffers {
 public:
  using Window = std::array<iovec, 64>;

  explicit Buffers(std::span<const iovec> vector) : next_(vector.data()) {
    for (const iovec& buffer : vector) left_ += buffer.iov_len;
  }

  std::size_t left() const { return left_; }

  // Each of these three advances by `size`, which must be at most left(). If the buffers are not mapped, the last two
  // return false and do not advance.
  void skip(std::size_t size) {
    advance(size, [](std::byte*, std::size_t, std::size_t) {});
  }
  [[nodiscard]] bool fill_from(const std::byte* from, std::size_t size) {
    return try_to_advance(
        size, [from](std::byte* own, std::size_t done, std::size_t part) { copy_bytes(own, from + done, part); });
  }
  [[nodiscard]] bool copy_to(std::byte* to, std::size_t size) {
    return try_to_advance(
        size, [to](std::byte* own, std::size_t done, std::size_t part) { copy_bytes(to + done, own, part); });
  }

  // Describes up to `most` of the next bytes for a system call, as far as `room` has entries.
  std::span<iovec> window(Window& room, std::size_t most) const {
    std::size_t count = 0;
    Buffers ahead = *this;
    ahead.advance(std::min(most, left_), [&](std::byte* own, std::size_t, std::size_t part) {
      if (count < room.size()) room[count++] = {own, part};
    });
    return {room.data(), count};
  }

 private:
  template <class Visit>
  bool try_to_advance(std::size_t size, Visit visit) {
    const Buffers before = *this;
    if (size == 0 || survives_fault([&] { advance(size, visit); })) [[likely]]
      return true;
    *this = before;
    return false;
  }

  template <class Visit>
  void advance(std::size_t size, Visit visit) {
    left_ -= size;
    for (std::size_t done = 0; done < size;) {
      const std::size_t part = std::min(size - done, next_->iov_len - offset_);
      // Added as integers, since a read with MSG_TRUNC may give a null pointer.
      const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(next_->iov_base) + offset_;
      if (part != 0) visit(reinterpret_cast<std::byte*>(address), done, part);
      done += part;
      offset_ += part;
      if (offset_ == next_->iov_len) {
        ++next_;
        offset_ = 0;
      }
    }
  }

  const iovec* next_;
  std::size_t offset_ = 0;
  std::size_t left_ = 0;
};

}  // namespace verbena::stream
