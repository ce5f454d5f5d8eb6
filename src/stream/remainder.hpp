#pragma once

#include <memory>

#include "stream/inbound.hpp"

namespace verbena::stream {

// The last bytes of a peer that has died, and so cannot send them again over TCP. They and the place up to which they
// have been read are shared with forked children, as the kernel's queue would be. The kernel has only the end of the
// stream left, so it reports the socket as readable.
class Remainder {
 public:
  // Null if there is no memory.
  static std::unique_ptr<Remainder> take_from(Inbound& inbound, Traffic& traffic);
  ~Remainder();
  Remainder(const Remainder&) = delete;
  Remainder& operator=(const Remainder&) = delete;

  std::size_t left() const { return size_ - cursor().load(); }
  // Knows MSG_PEEK and MSG_TRUNC.
  std::size_t read(Buffers& into, int flags);

 private:
  using Cursor = std::atomic<std::size_t>;

  Remainder() = default;
  Cursor& cursor() const { return *static_cast<Cursor*>(memory_); }
  std::byte* bytes() const { return static_cast<std::byte*>(memory_) + sizeof(Cursor); }

  void* memory_ = nullptr;
  std::size_t mapped_ = 0;
  std::size_t size_ = 0;
};

}  // namespace verbena::stream
