#include "check/cq_size_check.hpp"

namespace verbena::check {

void CqSizeCheck::add_queue(const device::WorkQueue& queue, std::uint32_t depth) {
  Contribution& contribution = contributions_[&queue];
  if (contribution.users++ == 0) depths_ += contribution.depth = depth;
}

void CqSizeCheck::remove_queue(const device::WorkQueue& queue) {
  check_cq_sizes();
  Contribution& contribution = contributions_[&queue];
  if (--contribution.users != 0) return;
  depths_ -= contribution.depth;
  contributions_.erase(&queue);
}

void CqSizeCheck::on_unsignalled(const device::WorkQueue& queue) {
  depths_ -= std::exchange(contributions_[&queue].depth, 0);
}

void CqSizeCheck::check_cq_sizes() {
  if (!is_used_ && stack_.begins_in_library()) return;  // Libraries make queues just to learn the limits.
  check_against_cqe(depths_,
                    "its queues hold {} requests, but its cqe is {}; a CQ that overruns fails, and its QPs with it");
}

void CqSizeCheck::add_outstanding() {
  is_used_ = true;
  check_against_cqe(
      ++outstanding_,
      "{} requests that will complete on it are outstanding, but its cqe is {}; make it as large as its queues");
}

void CqSizeCheck::check_against_cqe(std::uint64_t demand, const char* rule) {
  const std::uint32_t capacity = cq_.record().capacity.load();
  if (demand <= capacity || std::exchange(has_warned_, true)) return;
  findings_.warn(Error{0, "CQ {} is too small for its queues", cq_.index()}, Error{0, rule, demand, capacity}, stack_);
}

}  // namespace verbena::check
