// Warns, once, if a CQ is too small for its queues. A program that leaves requests unsignalled may rightly have a CQ
// smaller than its send queue. So the sizes are compared only when a queue is destroyed or the program exits, and until
// then the CQ's size is compared with the signalled requests that are really outstanding.
#pragma once

#include <map>

#include "check/findings.hpp"
#include "device/completion_queue.hpp"

namespace verbena::check {

class CqSizeCheck {
 public:
  CqSizeCheck(const device::CompletionQueue& cq, Findings& findings)
      : cq_(cq), findings_(findings), stack_(os::CallStack::capture()) {}

  // An SRQ is added for each of its QPs, and counts once.
  void add_queue(const device::WorkQueue& queue, std::uint32_t depth) {
    Contribution& contribution = contributions_[&queue];
    if (contribution.users++ == 0) depths_ += contribution.depth = depth;
  }

  void remove_queue(const device::WorkQueue& queue) {
    check_cq_sizes();
    Contribution& contribution = contributions_[&queue];
    if (--contribution.users != 0) return;
    depths_ -= contribution.depth;
    contributions_.erase(&queue);
  }

  void on_unsignalled(const device::WorkQueue& queue) { depths_ -= std::exchange(contributions_[&queue].depth, 0); }

  void check_cq_sizes() {
    if (!is_used_ && stack_.begins_in_library()) return;  // Libraries make queues just to learn the limits.
    check_against_cqe(depths_,
                      "its queues hold {} requests, but its cqe is {}; a CQ that overruns fails, and its QPs with it");
  }

  void add_outstanding() {
    is_used_ = true;
    check_against_cqe(
        ++outstanding_,
        "{} requests that will complete on it are outstanding, but its cqe is {}; make it as large as its queues");
  }

  void remove_outstanding() { --outstanding_; }

 private:
  struct Contribution {
    std::uint32_t depth = 0;
    std::uint32_t users = 0;
  };

  void check_against_cqe(std::uint64_t demand, const char* rule) {
    const std::uint32_t capacity = cq_.record().capacity.load();
    if (demand <= capacity || std::exchange(has_warned_, true)) return;
    findings_.add("small-cq", Error{0, "CQ {} is too small for its queues", cq_.index()},
                  Error{0, rule, demand, capacity}, stack_);
  }

  const device::CompletionQueue& cq_;
  Findings& findings_;
  os::CallStack stack_;
  std::map<const device::WorkQueue*, Contribution> contributions_;
  std::uint64_t depths_ = 0;
  std::uint64_t outstanding_ = 0;
  bool is_used_ = false;
  bool has_warned_ = false;
};

}  // namespace verbena::check
