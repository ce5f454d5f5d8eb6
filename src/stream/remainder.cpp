#include "stream/remainder.hpp"

#include <sys/mman.h>
#include <sys/socket.h>

namespace verbena::stream {

std::unique_ptr<Remainder> Remainder::take_from(Inbound& inbound, Traffic& traffic) {
  std::unique_ptr<Remainder> made{new (std::nothrow) Remainder};
  const std::size_t size = inbound.available();
  if (!made || size < inbound.in_ring()) return nullptr;  // A reset has taken the bytes that come before the ring's.
  void* memory = mmap(nullptr, sizeof(Cursor) + size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  made->memory_ = memory;
  made->mapped_ = sizeof(Cursor) + size;

  // They are counted when the program reads them.
  const std::uint64_t over_tcp = traffic.tcp_received, over_rdma = traffic.rdma_received;
  const iovec room{made->bytes(), size};
  Buffers buffers{{&room, 1}};
  made->size_ = std::max<ssize_t>(inbound.read(buffers, 0), 0);
  traffic.tcp_received = over_tcp;
  traffic.rdma_received = over_rdma;
  return made;
}

Remainder::~Remainder() {
  if (memory_ != nullptr) munmap(memory_, mapped_);
}

std::size_t Remainder::read(Buffers& into, int flags) {
  std::size_t start = cursor().load(), size = 0;
  do {
    size = std::min(size_ - start, into.left());
  } while ((flags & MSG_PEEK) == 0 && !cursor().compare_exchange_weak(start, start + size));
  (flags & MSG_TRUNC) != 0 ? into.skip(size) : into.fill_from(bytes() + start, size);
  return size;
}

}  // namespace verbena::stream
