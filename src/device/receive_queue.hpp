// A QP's own receive queue. One thread at a time posts; the rest needs the lock of the QP's receive CQ.
#pragma once

#include "device/completion_queue.hpp"
#include "device/queue_heap.hpp"
#include "device/watcher.hpp"
#include "shm/receive_ring.hpp"

namespace verbena::device {

// What ibv_post_recv and ibv_post_srq_recv check in each request.
inline Status check_receive(const ibv_recv_wr& wr, std::uint32_t max_sge) {
  if (static_cast<std::uint32_t>(wr.num_sge) > max_sge) [[unlikely]] {
    return Error{EINVAL, "wr_id {} has {} SGEs, but the queue was created for {}", wr.wr_id, wr.num_sge, max_sge};
  }
  if (wr.num_sge != 0 && wr.sg_list == nullptr) [[unlikely]]
    return Error{EINVAL, "wr_id {} has no sg_list", wr.wr_id};
  return {};
}

// Completes a receive request that no message has used.
void push_flushed_receive(CompletionQueue& cq, WorkQueue& queue, std::uint32_t mark, const shm::ReceiveRequest& request,
                          std::uint32_t qp_number);

class ReceiveQueue final : public WorkQueue {
 public:
  static Result<std::unique_ptr<ReceiveQueue>> create(ProtectionDomain& pd, std::uint32_t max_wr,
                                                      std::uint32_t max_sge);
  ReceiveQueue(QueueHeap::Block block, ProtectionDomain::QueueMemory copies, const shm::RingPlace& place,
               std::uint32_t max_wr, std::uint32_t max_sge);

  const shm::RingPlace& place() const { return place_; }

  Status post(const ibv_recv_wr& asked, Watcher* watcher) {
    VERBENA_TRY(check_receive(asked, max_sge_));
    if (posted_.load(std::memory_order_relaxed) - retired_.load(std::memory_order_acquire) == max_wr_) [[unlikely]] {
      return Error{ENOMEM, "the receive queue is full: its {} requests have not completed and been polled", max_wr_}
          .as_answer();
    }
    const ibv_recv_wr& wr = watcher == nullptr ? asked : watcher->on_receive_posted(*this, asked, 0);
    const std::uint32_t number = posted_.load(std::memory_order_relaxed);
    copies_.at(number).fill(wr);
    posted_.store(number + 1, std::memory_order_release);
    shm::ReceiveRequest& request = ring_.at(number);
    request.fill(wr);
    request.stamp.store(number + 1, std::memory_order_release);
    prefetch_to_write(&ring_.at(number + kSpareSlots));
    return {};
  }

  // The oldest request that has not completed, if there is one. It counts as completed from now on.
  const shm::ReceiveRequest* take() {
    return completed_ != posted_.load(std::memory_order_acquire) ? &copies_.at(completed_++) : nullptr;
  }
  bool has_completions() const { return completed_ != retired_.load(std::memory_order_acquire); }
  void retire(std::uint32_t /*mark*/) override {
    retired_.store(retired_.load(std::memory_order_relaxed) + 1, std::memory_order_release);
  }

  // Only when no peer is using the queue and none of its completions is left.
  void clear();

 private:
  // Extra slots, so that the one prefetched for writing is never one that a requester has yet to read.
  static constexpr std::uint32_t kSpareSlots = 12;

  shm::ReceiveRing ring_;
  shm::ReceiveRing copies_;  // Completions are made from these, since requesters take `ring_`'s cache lines.
  std::uint32_t max_wr_;
  std::uint32_t max_sge_;
  std::atomic<std::uint32_t> posted_{0};
  std::uint32_t completed_ = 0;
  std::atomic<std::uint32_t> retired_{0};
  shm::RingPlace place_;
  QueueHeap::Block block_;
  ProtectionDomain::QueueMemory copies_memory_;
};

}  // namespace verbena::device
