#include "fabric/outbox.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <vector>

namespace verbena::fabric {
namespace {

constexpr std::uint32_t kQueueLength = 1U << 17;

struct alignas(8) Extent {
  std::uint32_t first;
  std::uint32_t count;
};

// A new text goes into the spare copy, so that a kill half-way leaves the old one.
struct Farewell {
  std::atomic<std::uint32_t> current;  // 0 for none, or one more than the copy's index.
  std::array<ManagementDatagram, 2> copies;
};

// Reading a hole through a mapping would allocate it, which pread does not.
template <class T>
bool read_at(int process_file, std::size_t offset, std::span<T> into) {
  const auto size = static_cast<ssize_t>(into.size_bytes());
  return pread(process_file, into.data(), size, static_cast<off_t>(kFarewellsOffset + offset)) == size;
}

}  // namespace

struct Outbox::Layout {
  struct Header {
    std::atomic<Extent> queued;
    std::atomic<std::uint32_t> farewell_limit;  // No index at or above it was ever set.
  } header;
  std::array<Farewell, ManagementPort::kMaxFarewells> farewells;
  std::array<ManagementDatagram, kQueueLength> queue;
};

Result<Outbox> Outbox::map(int process_file) {
  static_assert(kFarewellsOffset + sizeof(Layout) <= kDeviceOffset);
  VERBENA_TRY_LET(mapping, os::Mapping::shared(process_file, kFarewellsOffset, sizeof(Layout)));
  return Outbox{std::move(mapping)};
}

void Outbox::push(const ManagementDatagram& datagram) {
  const auto [first, count] = layout().header.queued.load();
  if (count == kQueueLength) return;
  layout().queue[(first + count) % kQueueLength] = datagram;
  layout().header.queued.store({first, count + 1});
}

const ManagementDatagram* Outbox::front() const {
  const auto [first, count] = layout().header.queued.load();
  return count == 0 ? nullptr : &layout().queue[first];
}

void Outbox::pop() {
  const auto [first, count] = layout().header.queued.load();
  // An empty queue starts over, so that only the longest burst takes memory.
  layout().header.queued.store({count == 1 ? 0 : (first + 1) % kQueueLength, count - 1});
}

void Outbox::set_farewell(std::uint32_t index, const ManagementDatagram& datagram) {
  auto& limit = layout().header.farewell_limit;
  Farewell& farewell = layout().farewells.at(index);
  for (std::uint32_t seen = limit.load(); seen <= index && !limit.compare_exchange_weak(seen, index + 1);) {
  }
  const std::uint32_t spare = farewell.current.load(std::memory_order_acquire) == 1 ? 1 : 0;
  farewell.copies[spare] = datagram;
  farewell.current.store(spare + 1, std::memory_order_release);
}

void Outbox::clear_farewell(std::uint32_t index) {
  layout().farewells.at(index).current.store(0, std::memory_order_release);
}

void Outbox::read_remains(int process_file, const std::function<void(const ManagementDatagram&)>& each) {
  Layout::Header header;
  if (!read_at(process_file, offsetof(Layout, header), std::span{&header, 1})) return;

  const auto [first, count] = header.queued.load();
  for (std::uint32_t step = 0; step < std::min(count, kQueueLength); ++step) {
    ManagementDatagram datagram;
    const std::size_t offset = offsetof(Layout, queue) + (first + step) % kQueueLength * sizeof datagram;
    if (read_at(process_file, offset, std::span{&datagram, 1})) each(datagram);
  }

  std::vector<Farewell> batch(128);
  const std::uint32_t limit = std::min(header.farewell_limit.load(), ManagementPort::kMaxFarewells);
  for (std::size_t index = 0; index < limit; index += batch.size()) {
    if (!read_at(process_file, offsetof(Layout, farewells) + index * sizeof(Farewell), std::span{batch})) return;
    for (const Farewell& farewell : batch) {
      if (const std::uint32_t current = farewell.current; current != 0) each(farewell.copies[current == 1 ? 0 : 1]);
    }
  }
}

}  // namespace verbena::fabric
