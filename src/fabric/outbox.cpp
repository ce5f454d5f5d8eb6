#include "fabric/outbox.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <tuple>

namespace verbena::fabric {
namespace {

constexpr std::uint32_t kQueueLength = 1U << 17;
constexpr std::uint64_t kOutboxSpacing = 128 << 20;
constexpr std::uint64_t kOutboxFileSize = shm::kSlotCount * kOutboxSpacing;

struct alignas(8) Extent {
  std::uint32_t first;
  std::uint32_t count;
};

// A new text goes into the spare copy, so that a kill half-way leaves the old one.
struct TeardownMessage {
  std::atomic<std::uint32_t> current;  // 0 for none, or one more than the copy's index.
  std::array<ManagementDatagram, 2> copies;
};

// Reading a hole through a mapping would allocate it, which pread does not.
template <class T>
bool read_at(int file, std::uint32_t slot, std::size_t offset, std::span<T> into) {
  const auto size = static_cast<ssize_t>(into.size_bytes());
  return pread(file, into.data(), size, static_cast<off_t>(slot * kOutboxSpacing + offset)) == size;
}

}  // namespace

struct Outbox::Layout {
  shm::ProcessId owner;  // Nobody, once an agent has settled its estate.
  struct Header {
    std::atomic<Extent> queued;
    std::atomic<std::uint32_t> teardown_limit;  // No index at or above it was ever set.
  } header;
  std::array<TeardownMessage, ManagementPort::kMaxFarewells> teardown_messages;
  std::array<ManagementDatagram, kQueueLength> queue;
};

Result<Outbox> Outbox::map(int file, std::uint32_t slot) {
  static_assert(sizeof(Layout) <= kOutboxSpacing);
  VERBENA_TRY_LET(mapping, os::Mapping::shared(file, slot * kOutboxSpacing, sizeof(Layout)));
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
  auto& limit = layout().header.teardown_limit;
  TeardownMessage& teardown = layout().teardown_messages.at(index);
  for (std::uint32_t seen = limit.load(); seen <= index && !limit.compare_exchange_weak(seen, index + 1);) {
  }
  const std::uint32_t spare = teardown.current.load(std::memory_order_acquire) == 1 ? 1 : 0;
  teardown.copies[spare] = datagram;
  teardown.current.store(spare + 1, std::memory_order_release);
}

void Outbox::clear_farewell(std::uint32_t index) {
  layout().teardown_messages.at(index).current.store(0, std::memory_order_release);
}

Result<os::Fd> Outbox::create_file() { return os::create_shared_file("verbena-outboxes", kOutboxFileSize); }

bool Outbox::is_file(int file) {
  struct stat status {};
  return fstat(file, &status) == 0 && status.st_size == kOutboxFileSize;
}

Status Outbox::assign(int file, shm::ProcessId process) {
  if (owner(file, process.slot()) == process) return {};
  erase(file, process.slot());  // The last owner's threads may have written while it was dying.
  const auto offset = static_cast<off_t>(process.slot() * kOutboxSpacing + offsetof(Layout, owner));
  if (pwrite(file, &process, sizeof process, offset) < 0) return Error::from_errno("pwrite");
  return {};
}

shm::ProcessId Outbox::owner(int file, std::uint32_t slot) {
  shm::ProcessId process;
  const bool is_read = read_at(file, slot, offsetof(Layout, owner), std::span{&process, 1});
  return is_read && process.slot() == slot ? process : shm::ProcessId{};
}

void Outbox::erase(int file, std::uint32_t slot) {
  fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, slot * kOutboxSpacing, kOutboxSpacing);
}

std::vector<ManagementDatagram> Outbox::take_queue(int file, std::uint32_t slot) {
  constexpr std::size_t kExtentAt = offsetof(Layout, header.queued);
  Extent queued{};
  if (!read_at(file, slot, kExtentAt, std::span{&queued, 1}) || queued.count == 0) return {};
  std::vector<ManagementDatagram> datagrams;
  for (std::uint32_t step = 0; step < std::min(queued.count, kQueueLength); ++step) {
    ManagementDatagram datagram;
    const std::size_t offset = offsetof(Layout, queue) + (queued.first + step) % kQueueLength * sizeof datagram;
    if (read_at(file, slot, offset, std::span{&datagram, 1})) datagrams.push_back(datagram);
  }
  queued = {};
  std::ignore = pwrite(file, &queued, sizeof queued, static_cast<off_t>(slot * kOutboxSpacing + kExtentAt));
  return datagrams;
}

std::vector<ManagementDatagram> Outbox::teardown_messages(int file, std::uint32_t slot) {
  std::uint32_t limit = 0;
  if (!read_at(file, slot, offsetof(Layout, header.teardown_limit), std::span{&limit, 1})) return {};
  std::vector<ManagementDatagram> datagrams;
  std::vector<TeardownMessage> batch(128);
  for (std::size_t index = 0; index < std::min(limit, ManagementPort::kMaxFarewells); index += batch.size()) {
    if (!read_at(file, slot, offsetof(Layout, teardown_messages) + index * sizeof(TeardownMessage), std::span{batch}))
      break;
    for (const TeardownMessage& teardown : batch) {
      const std::uint32_t current = teardown.current;
      if (current != 0) datagrams.push_back(teardown.copies[current == 1 ? 0 : 1]);
    }
  }
  return datagrams;
}

}  // namespace verbena::fabric
