#include "local/ring_inbox.hpp"

#include <algorithm>

#include "device/completion_queue.hpp"
#include "device/hazard_guard.hpp"
#include "os/backoff.hpp"
#include "report/report.hpp"

namespace verbena::local {
namespace {

constexpr std::uint32_t kEntriesOfABacklog = 3;
constexpr std::uint32_t kCountedPolls = 8;
constexpr std::uint32_t kReadAhead = 24;
constexpr std::uint32_t kFewRings = 4;
constexpr std::uint32_t kDrainsBetweenReviews = 4096;
constexpr auto kWaitForReplacement = std::chrono::milliseconds{2};

// Only for a ring that its sender will not use again.
void release_ring(const shm::ProcessView& view, shm::LocalTables& tables, std::uint32_t index) {
  view.discard(shm::ring_offset(index), shm::kRingSpacing);
  tables.rings[index].is_stranded = false;
  tables.rings_in_use.erase(index);
  tables.rings[index].sender.store(0);
}

[[gnu::noinline]] bool take_offer(shm::RingEntry& entry, const std::byte* payload, const device::CompletionQueue& cq) {
  prefetch_to_read(payload);
  if (!entry.write.claim()) return false;
  cq.place_write({entry.write.address, entry.header.length, entry.write.rkey}, payload);
  return true;
}

}  // namespace

void release_unpublished_rings(const shm::ProcessView& view, shm::LocalTables& tables, shm::ProcessId sender) {
  for (std::uint32_t index = 0; index < tables.ring_limit.load(); ++index) {
    const shm::LocalTables::RingUse& use = tables.rings[index];
    if (use.sender.load() == sender.value && !use.is_stranded) release_ring(view, tables, index);
  }
}

RingInbox::~RingInbox() {
  active_rings_.store(0);
  for (const Reader& reader : readers_) release_ring(view_, tables_, reader.index);
  for (std::uint32_t top : {unadopted_, new_rings_.exchange(0)}) {
    while (top != 0) release_ring(view_, tables_, std::exchange(top, tables_.rings[top - 1].next) - 1);
  }
}

void RingInbox::adopt_new_rings() {
  while (unadopted_ != 0 || (unadopted_ = new_rings_.exchange(0)) != 0) {
    const std::uint32_t index = unadopted_ - 1;
    const auto ring = view_.map<shm::CompletionRing>(shm::ring_offset(index));
    if (!ring) return report("out-of-resources", Error{0, "completions from a peer have to wait"}, ring.error());
    readers_.push_back({.ring = *ring, .index = index});
    unadopted_ = tables_.rings[index].next;
  }
}

void RingInbox::sort_readers() {
  sorted_for_ = active_rings_.load();
  const auto is_active = [this](const Reader& reader) { return (shm::activity_bit(reader.index) & sorted_for_) != 0; };
  active_count_ = std::partition(readers_.begin(), readers_.end(), is_active) - readers_.begin();
}

// A sender that found its bit set publishes before it releases its guard. So once the guards of that moment are gone,
// the rest of this drain sees all that the idle rings will get without their bit being set again.
void RingInbox::retire_idle_rings() {
  drains_since_review_ = 0;
  std::uint64_t idle = 0, busy = 0;
  for (Reader& reader : active_readers()) {
    const bool is_idle = std::exchange(reader.consumed_at_review, reader.consumed) == reader.consumed;
    (is_idle ? idle : busy) |= shm::activity_bit(reader.index);
  }
  idle &= ~busy;
  if (idle == 0) return;
  active_rings_.fetch_and(~idle);
  if (has_hazard(self_, device::HazardFilter::all())) active_rings_.fetch_or(idle);
  // A sender that has come since this drain began may share a bit with an idle one.
  if (new_rings_.load() != 0 || unadopted_ != 0) active_rings_.fetch_or(idle);
}

void RingInbox::drain(device::CompletionQueue& cq) {
  if ((new_rings_.load() | unadopted_) != 0) [[unlikely]] {
    adopt_new_rings();
    sort_readers();
  } else if (active_rings_.load() != sorted_for_) [[unlikely]] {
    sort_readers();
  }
  if (active_count_ > kFewRings && ++drains_since_review_ >= kDrainsBetweenReviews) [[unlikely]]
    retire_idle_rings();
  for (Reader& reader : active_readers()) {
    if (reader.counted_polls != 0 && (catch_up(reader, cq) || --reader.counted_polls != 0)) continue;
    if (reader.ring->entry(reader.consumed).stamp.load() == reader.consumed + 1) follow(reader, cq);
    // follow() ends by finding the next entry empty, and should not have to wait for another core to learn that.
    if (reader.counted_polls == 0) prefetch_to_read(&reader.ring->entry(reader.consumed + 1));
  }
}

// For latency: reads entries by their stamps, one at a time.
[[gnu::flatten]] void RingInbox::follow(Reader& reader, device::CompletionQueue& cq) {
  shm::CompletionRing& ring = *reader.ring;
  const std::uint32_t first = reader.consumed;
  do {
    if (reader.consumed - first == kEntriesOfABacklog && catch_up(reader, cq)) return;
    consume(reader, cq);
  } while (ring.entry(reader.consumed).stamp.load(std::memory_order_acquire) == reader.consumed + 1);
  ring.entries_consumed.store(reader.consumed, std::memory_order_release);
}

// For throughput: reads the count, and so can prefetch entries together, but none that the sender has yet to write.
[[gnu::flatten]] bool RingInbox::catch_up(Reader& reader, device::CompletionQueue& cq) {
  shm::CompletionRing& ring = *reader.ring;
  const std::uint32_t end = ring.entries_produced.load();
  if (static_cast<std::int32_t>(end - reader.consumed) <= 0) return false;  // The count lags the stamps.
  if (reader.counted_polls == 0 || end - reader.consumed > 1) reader.counted_polls = kCountedPolls;
  for (std::uint32_t fetched = reader.consumed; static_cast<std::int32_t>(end - reader.consumed) > 0;
       consume(reader, cq)) {
    for (; fetched != end && fetched - reader.consumed < kReadAhead; ++fetched) prefetch_to_read(&ring.entry(fetched));
  }
  ring.entries_consumed.store(reader.consumed, std::memory_order_release);
  return true;
}

inline void RingInbox::consume(Reader& reader, device::CompletionQueue& cq) {
  shm::CompletionRing& ring = *reader.ring;
  shm::RingEntry& entry = ring.entry(reader.consumed++);
  const shm::RingEntry::Header& header = entry.header;
  const std::byte* payload = entry.payload.data();
  if (const std::uint32_t bytes = header.data_bytes(); bytes != 0) {
    const std::uint32_t position = shm::CompletionRing::place_data(reader.data_consumed, bytes);
    if (header.route_bytes() != 0) std::memcpy(&reader.route, ring.data_at(position), sizeof reader.route);
    payload = ring.data_at(position) + header.route_bytes();
    reader.data_consumed = position + bytes;
  }
  const bool is_offer = (header.flags & shm::RingEntry::kOfferedWrite) != 0;
  const bool is_withdrawn = is_offer && !take_offer(entry, payload, cq);
  if (!is_withdrawn) [[likely]] {
    cq.deliver({.operation = &device::kOperations[header.opcode],
                .payload = (header.flags & shm::RingEntry::kHasPayload) != 0 && !is_offer ? payload : nullptr,
                .route = (header.flags & shm::RingEntry::kDatagram) != 0 ? &reader.route : nullptr,
                .timestamp = cq.record().wants_timestamps ? ring.timestamp(reader.consumed - 1) : 0,
                .status = static_cast<ibv_wc_status>(header.status),
                .length = header.length,
                .immediate = header.immediate,
                .qp_number = header.qp_number,
                .source_qp = header.source_qp,
                .srq = header.srq - 1U,
                .srq_request = header.srq_request,
                .solicited = (header.flags & shm::RingEntry::kSolicited) != 0});
  }
  if (header.data_bytes() != 0) ring.data_consumed.store(reader.data_consumed, std::memory_order_release);
  if (is_withdrawn) [[unlikely]]
    consume_replacement(reader, cq);
}

// The withdrawn entry may have raised the event that the program has woken for, and the program may count on finding
// a completion. The sender is executing the request again at this moment.
void RingInbox::consume_replacement(Reader& reader, device::CompletionQueue& cq) {
  const std::atomic<std::uint32_t>& stamp = reader.ring->entry(reader.consumed).stamp;
  const os::Instant deadline = os::Clock::now() + kWaitForReplacement;
  for (os::Backoff backoff; stamp.load(std::memory_order_acquire) != reader.consumed + 1; backoff.pause()) {
    if (os::Clock::now() > deadline) return;
  }
  consume(reader, cq);
}

void RingInbox::forget(shm::ProcessId sender) {
  std::erase_if(readers_, [&](const Reader& reader) {
    if (tables_.rings[reader.index].sender.load() != sender.value) return false;
    release_ring(view_, tables_, reader.index);
    return true;
  });
  sort_readers();
  for (std::uint32_t top : {unadopted_, new_rings_.load()}) {
    for (; top != 0; top = tables_.rings[top - 1].next) {
      shm::LocalTables::RingUse& use = tables_.rings[top - 1];
      if (use.sender.load() == sender.value) use.is_stranded = true;
    }
  }
}

}  // namespace verbena::local
