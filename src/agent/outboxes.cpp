#include "agent/outboxes.hpp"

#include <algorithm>

namespace verbena::agent {
namespace {

using shm::Outbox;
using Datagrams = std::vector<ManagementDatagram>;

// One slot's outbox in a file. It is not mapped, because reading a hole through a mapping would give it memory.
class StoredOutbox {
 public:
  StoredOutbox(const os::Fd& file, std::uint32_t slot) : file_(file.get()), slot_(slot) {}

  shm::ProcessId owner() const {
    shm::ProcessId process;
    return read(offsetof(Outbox, owner), process) && process.slot() == slot_ ? process : shm::ProcessId{};
  }
  bool set_owner(shm::ProcessId process) const { return write(offsetof(Outbox, owner), process); }
  void erase() const { os::release_range(file_, start(), shm::kOutboxSpacing); }

  // The first call stores `now`, so that later agents know how long ago the owner died.
  os::Instant found_dead_at(os::Instant now) const {
    std::int64_t ticks = 0;
    if (!read(offsetof(Outbox, found_dead_at), ticks) || ticks == 0) {
      ticks = now.time_since_epoch().count();
      write(offsetof(Outbox, found_dead_at), ticks);
    }
    return os::Instant{os::Instant::duration{ticks}};
  }

  Datagrams take_queue() const {
    Outbox::Extent queued{};
    if (!read(offsetof(Outbox, queued), queued) || queued.count == 0) return {};
    Datagrams datagrams;
    for (std::uint32_t step = 0; step < std::min(queued.count, Outbox::kQueueLength); ++step) {
      ManagementDatagram datagram;
      const std::size_t index = (queued.first + step) % Outbox::kQueueLength;
      if (read(offsetof(Outbox, queue) + index * sizeof datagram, datagram)) datagrams.push_back(datagram);
    }
    write(offsetof(Outbox, queued), Outbox::Extent{});
    return datagrams;
  }

  // They stay in the file, for the next agent, until erase().
  Datagrams teardown_messages() const {
    std::uint32_t limit = 0;
    if (!read(offsetof(Outbox, teardown_limit), limit)) return {};
    Datagrams datagrams;
    std::array<Outbox::TeardownMessage, 128> batch;
    for (std::size_t index = 0; index < std::min(limit, Outbox::kMaxTeardownMessages); index += batch.size()) {
      if (!read(offsetof(Outbox, teardown_messages) + index * sizeof batch[0], batch)) break;
      for (const auto& [current, copies] : batch) {
        if (current != 0) datagrams.push_back(copies[current == 1 ? 0 : 1]);
      }
    }
    return datagrams;
  }

 private:
  std::uint64_t start() const { return slot_ * shm::kOutboxSpacing; }
  bool read(std::size_t offset, auto& value) const {
    return os::read_at(file_, start() + offset, std::as_writable_bytes(std::span{&value, 1}));
  }
  bool write(std::size_t offset, const auto& value) const {
    return os::write_at(file_, start() + offset, std::as_bytes(std::span{&value, 1}));
  }

  int file_;
  std::uint32_t slot_;
};

}  // namespace

Status Outboxes::open(os::EventLoop& loop) {
  VERBENA_TRY_LET(timer, os::Timer::create(loop, [this] { repeat_teardown_messages(); }));
  retry_timer_ = std::move(timer);
  return {};
}

Result<int> Outboxes::grant(shm::ProcessId process, std::size_t members) {
  flush(process.slot());
  // The new owner would erase messages that the next agent may have to repeat. Half of all slots stay usable, so that
  // a process soon finds another: beyond that, those who died first lose their outboxes.
  if (const auto later = retries_.deaths_since(process.slot()); later && *later + members < shm::kSlotCount / 2) {
    return Error{EBUSY, "the teardown messages of slot {} are still being repeated", process.slot()};
  }
  if (files_.empty()) {
    VERBENA_TRY_LET(file, os::create_shared_file("verbena-outboxes", shm::kOutboxFileSize));
    files_.push_back(std::move(file));
  }
  if (const StoredOutbox outbox{files_[0], process.slot()}; outbox.owner() != process) {
    outbox.erase();  // The last owner's threads may have written while it was dying.
    if (!outbox.set_owner(process)) return Error::from_errno("pwrite");
  }
  return files_[0].get();
}

void Outboxes::adopt(os::Fd file) {
  const auto id = os::FileId::of(file.get());
  const auto is_same = [&](const os::Fd& known) { return os::FileId::of(known.get()) == id; };
  if (!os::is_shared_file(file.get(), shm::kOutboxFileSize) || std::ranges::any_of(files_, is_same)) return;
  files_.push_back(std::move(file));
  has_adopted_ = true;
}

void Outboxes::flush_adopted() {
  if (!std::exchange(has_adopted_, false)) return;
  for (std::uint32_t slot = 0; slot < shm::kSlotCount; ++slot) flush(slot);
}

// All files are read first, since one process may have an outbox in two, and finishing with it erases both.
void Outboxes::flush(std::uint32_t slot, shm::ProcessId announced) {
  std::vector<std::tuple<shm::ProcessId, os::Instant, Datagrams, Datagrams>> left;
  for (const os::Fd& file : files_) {
    const StoredOutbox outbox{file, slot};
    const shm::ProcessId owner = outbox.owner();
    if (owner == shm::ProcessId{} || recovery_.is_alive(owner) || retries_.contains(owner)) continue;
    left.emplace_back(owner, outbox.found_dead_at(os::Clock::now()), outbox.take_queue(), outbox.teardown_messages());
  }
  for (const auto& [owner, died, queue, teardown_messages] : left) {
    retries_.open(owner, died, teardown_messages, os::Clock::now());
    for (const ManagementDatagram& datagram : queue) send_(datagram);
    for (const ManagementDatagram& datagram : teardown_messages) send_(datagram);
    if (owner != announced) recovery_.announce_death(owner);
    repeat_teardown_messages();
  }
}

void Outboxes::repeat_teardown_messages() {
  const auto [repeats, finished] = retries_.take_due(os::Clock::now());
  for (const ManagementDatagram& datagram : repeats) send_(datagram);
  for (const shm::ProcessId process : finished) {
    for (const os::Fd& file : files_) {
      if (const StoredOutbox outbox{file, process.slot()}; outbox.owner() == process) outbox.erase();
    }
  }
  if (const auto deadline = retries_.deadline()) retry_timer_->set(*deadline);
}

}  // namespace verbena::agent
