#include "check/cq_demand.hpp"

namespace verbena::check {

void CqDemand::add_queue(const device::WorkQueue& queue, std::uint32_t depth) {
  Share& share = shares_[&queue];
  if (share.users++ == 0) depths_ += share.depth = depth;
}

void CqDemand::remove_queue(const device::WorkQueue& queue) {
  judge_sizes();
  Share& share = shares_[&queue];
  if (--share.users != 0) return;
  depths_ -= share.depth;
  shares_.erase(&queue);
}

void CqDemand::on_unsignalled(const device::WorkQueue& queue) { depths_ -= std::exchange(shares_[&queue].depth, 0); }

void CqDemand::judge_sizes() {
  if (!is_used_ && stack_.begins_in_library()) return;  // Libraries make queues just to learn the limits.
  judge(depths_, "its queues hold {} requests, but its cqe is {}; a CQ that overruns fails, and its QPs with it");
}

void CqDemand::add_outstanding() {
  is_used_ = true;
  judge(++outstanding_,
        "{} requests that will complete on it are outstanding, but its cqe is {}; make it as large as its queues");
}

void CqDemand::judge(std::uint64_t demand, const char* rule) {
  const std::uint32_t capacity = cq_.record().capacity.load();
  if (demand <= capacity || std::exchange(has_warned_, true)) return;
  findings_.warn(Error{0, "CQ {} is too small for its queues", cq_.index()}, Error{0, rule, demand, capacity}, stack_);
}

}  // namespace verbena::check
