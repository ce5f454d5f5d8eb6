#include "shm/receive_ring.hpp"

namespace verbena::shm {

std::optional<std::uint32_t> SrqRing::claim(ProcessId claimant, std::uint32_t qp_number) const {
  for (;;) {
    std::uint32_t number = record_->claimed.load();
    const Cell cell = header().cells[number % kMaxSrqWr].load();
    const auto ahead = static_cast<std::int32_t>(cell.number - (number + 1));
    if (ahead < 0) return std::nullopt;
    std::uint32_t stamp = posted_stamp(number);
    const bool won = ahead == 0 && at(cell.index).stamp.compare_exchange_strong(stamp, claimed_stamp(claimant));
    // Losers advance the count too, since the winner may have been stopped.
    record_->claimed.compare_exchange_strong(number, number + 1);
    if (!won) continue;
    header().claimed_for[cell.index].store(qp_number, std::memory_order_relaxed);
    check_limit();
    return cell.index;
  }
}

void SrqRing::prefetch_next() const {
  const std::uint32_t number = record_->claimed.load(std::memory_order_relaxed);
  const Cell cell = header().cells[number % kMaxSrqWr].load(std::memory_order_relaxed);
  if (cell.number != number + 1) return;
  prefetch_to_write(&at(cell.index));
  prefetch_to_write(&header().claimed_for[cell.index]);
}

void SrqRing::cancel(std::uint32_t index, ProcessId claimant) const {
  std::uint32_t stamp = claimed_stamp(claimant);
  if (!at(index).stamp.compare_exchange_strong(stamp, kCancelled)) return;
  record_->has_cancelled_request.store(true);
  owner_->notify_srq(srq_);
}

void SrqRing::check_limit() const {
  std::uint32_t limit = record_->limit.load();
  if (limit == 0) return;
  const std::uint32_t claimed = record_->claimed.load();
  if (record_->posted.load() - claimed >= limit || !record_->limit.compare_exchange_strong(limit, 0)) return;
  record_->limit_reached.store(true);
  owner_->notify_srq(srq_);
}

}  // namespace verbena::shm
