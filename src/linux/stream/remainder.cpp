#include "linux/stream/remainder.hpp"

#include <sys/mman.h>

#include "linux/stream/tcp.hpp"

namespace verbena::stream {

std::unique_ptr<Remainder> Remainder::with_room_for(std::size_t size) {
  std::unique_ptr<Remainder> made{new (std::nothrow) Remainder};
  if (!made) return nullptr;
  void* memory = mmap(nullptr, sizeof(Cursor) + size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  made->memory_ = memory;
  made->size_ = size;
  return made;
}

std::unique_ptr<Remainder> Remainder::of_dead_peer(Inbound& inbound, Traffic& traffic) {
  const std::size_t size = inbound.available();
  // A reset may have taken the bytes that come before the ring's.
  std::unique_ptr<Remainder> made = size >= inbound.in_ring() ? with_room_for(size) : nullptr;
  if (!made) return nullptr;
  const std::uint64_t over_tcp = traffic.tcp_received, over_rdma = traffic.rdma_received;
  const iovec room{made->bytes(), size};
  Buffers buffers{{&room, 1}};
  inbound.read(buffers, 0);
  traffic.tcp_received = over_tcp;  // They count when the program reads them.
  traffic.rdma_received = over_rdma;
  return buffers.left() == 0 ? std::move(made) : nullptr;
}

std::unique_ptr<Remainder> Remainder::in_reserve(Inbound& inbound) {
  std::unique_ptr<Remainder> made = with_room_for(inbound.in_ring());
  if (!made) return nullptr;
  const iovec room{made->bytes(), made->size_};
  Buffers buffers{{&room, 1}};
  inbound.peek_at_ring(buffers);
  made->due_at_ = inbound.offset();
  return made;
}

Remainder::~Remainder() {
  if (memory_ != nullptr) munmap(memory_, sizeof(Cursor) + size_);
}

// One byte more is the FIN, if the peer has hung up in good order.
bool Remainder::is_needless(int fd) const {
  if (!due_at_) return false;
  const std::uint64_t arrived = tcp::bytes_arrived(fd);
  if (arrived != *due_at_ + 1 || size_ > 1) return arrived > *due_at_ + 1;
  return (tcp::events(fd) & tcp::kHungUp) != POLLRDHUP || tcp::bytes_arrived(fd) != arrived;
}

std::size_t Remainder::left(int fd) const {
  const bool is_in_force =
      !due_at_ || ((tcp::events(fd) & tcp::kHungUp) != 0 && tcp::bytes_arrived(fd) >= *due_at_ && !is_needless(fd));
  return is_in_force ? size_ - cursor().load() : 0;
}

ssize_t Remainder::read(int fd, Buffers& into, int flags) {
  if (left(fd) == 0 || tcp::unread(fd) != 0) return 0;
  std::size_t start = cursor().load(), size = 0;
  do {
    size = std::min(size_ - start, into.left());
    if ((flags & MSG_TRUNC) == 0 && !Buffers{into}.fill_from(bytes() + start, size)) return -EFAULT;
  } while ((flags & MSG_PEEK) == 0 && !cursor().compare_exchange_weak(start, start + size));
  into.skip(size);
  return static_cast<ssize_t>(size);
}

}  // namespace verbena::stream
