#include "device/queue_registry.hpp"

#include "device/completion_queue.hpp"
#include "device/hazard_guard.hpp"
#include "shm/responder_record.hpp"

namespace verbena::device {
namespace {

constexpr std::size_t kFewCqsToDrain = 8;
constexpr std::uint32_t kLeastRecordOfAQp = 256;  // The smallest per-QP record of any table, in bytes.

// Peers hold QP and SRQ numbers for a long time, so those are reused late. On a network they are also part of what
// stands between a stranger and this process's memory, so there they are hard to guess.
IndexPool public_numbers(std::uint32_t count, const config::Settings& settings) {
  return {count, count / 4, settings.is_networked() ? IndexPool::Order::random : IndexPool::Order::from_anywhere};
}

}  // namespace

Result<os::Mapping> QueueRegistry::allocate() {
  return os::Mapping::anonymous((shm::kMaxQp + shm::kMaxSrq + shm::kMaxCq) * sizeof(void*));
}

QueueRegistry::QueueRegistry(const OwnProcess& process, os::Mapping pointers)
    : qps_(pointers.as<void*>(), public_numbers(shm::kMaxQp, process.settings())),
      srqs_(pointers.as<void*>() + shm::kMaxQp, public_numbers(shm::kMaxSrq, process.settings())),
      cqs_(pointers.as<void*>() + shm::kMaxQp + shm::kMaxSrq, IndexPool{shm::kMaxCq, 64}),
      pointers_(std::move(pointers)),
      process_(process) {}

void QueueRegistry::release_qp(std::uint32_t index) {
  const shm::ProcessView& view = process_.view();
  const std::uint32_t epoch = view.qps()[index].status.load().epoch;
  if (static_cast<std::int32_t>(epoch - latest_released_epoch_) > 0) latest_released_epoch_ = epoch;
  qps_.unreserve(index);
  const shm::IndexRange free = qps_.free_around(index, os::page_size() / kLeastRecordOfAQp);
  view.discard_records<shm::QpRecord>(shm::kQpsOffset, free);
  if (process_.settings().is_networked())
    view.discard_records<shm::ResponderRecord>(shm::kResponderRecordsOffset, free);
}

// A sender lists a CQ under its guard, unless it finds it listed. So a CQ may be taken off the list and drained one
// last time once the guards of that moment are released. A few stay listed, so that their senders need not write.
void QueueRegistry::drain_arrivals() {
  const std::scoped_lock lock{mutex_};
  AtomicSet<shm::kMaxCq>& listed = process_.tables().cqs_with_arrivals;
  const auto lock_and_drain = [this](std::uint32_t index) {
    if (CompletionQueue* cq = cqs_.find(index)) cq->lock_and_drain();
  };
  std::size_t count = 0;
  listed.for_each([&](std::uint32_t index) {
    if (++count <= kFewCqsToDrain) lock_and_drain(index);
  });
  if (count <= kFewCqsToDrain) return;

  AtomicSet<shm::kMaxCq> taken{};
  listed.take_each([&](std::uint32_t index) { taken.insert(index); });
  const bool may_miss_an_arrival = has_hazard(process_, HazardFilter::all());
  taken.for_each([&](std::uint32_t index) {
    if (may_miss_an_arrival) listed.insert(index);
    lock_and_drain(index);
  });
}

}  // namespace verbena::device
