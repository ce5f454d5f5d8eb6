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
  void add_queue(const device::WorkQueue& queue, std::uint32_t depth);
  void remove_queue(const device::WorkQueue& queue);
  void on_unsignalled(const device::WorkQueue& queue);
  void check_cq_sizes();

  void add_outstanding();
  void remove_outstanding() { --outstanding_; }

 private:
  struct Contribution {
    std::uint32_t depth = 0;
    std::uint32_t users = 0;
  };

  void check_against_cqe(std::uint64_t demand, const char* rule);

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
