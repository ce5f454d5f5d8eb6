// A shared receive queue, basic or XRC. Thread-safe.
#pragma once

#include "base/lock_rank.hpp"
#include "device/receive_queue.hpp"

namespace verbena::device {

class SharedReceiveQueue final : public ibv_srq, public Object, public WorkQueue {
 public:
  explicit SharedReceiveQueue(Context& owner);
  Status open(ibv_srq_init_attr_ex& attr);
  void shut_down() override;
  void wait_for_acknowledgements() override { events_.wait_until_acknowledged(kind()); }

  std::uint32_t index() const { return index_; }
  bool is_xrc() const { return static_cast<bool>(xrc_domain_); }
  const shm::SrqRecord& record() const { return *record_; }
  EventCounter& events() { return events_; }

  Status post(ibv_recv_wr*& wr);  // Leaves `wr` at the request that it refuses.
  Status modify(const ibv_srq_attr& attr, std::uint32_t mask);
  ibv_srq_attr query();

  // Takes a claimed request in order to complete it. Null if it has been completed already.
  const shm::ReceiveRequest* take(std::uint32_t request);
  void retire(std::uint32_t request) override;
  // Flushes a request if it is still claimed for the QP. Needs the CQ's lock, after a drain.
  void flush_claim(CompletionQueue& cq, std::uint32_t request, std::uint32_t qp_number);

  // Both need the QueueRegistry's lock.
  void serve_requests();
  void flush_claims_of(shm::ProcessId process) { reclaim(shm::SrqRing::claimed_stamp(process)); }

 private:
  static constexpr std::uint32_t kCompleted = 0, kOutstanding = 1;  // The stamps of `copies_`.

  Status append(ibv_recv_wr*& wr);
  void publish(std::uint32_t request);
  bool is_held_by(std::uint32_t request, std::uint32_t stamp);
  void reclaim(std::uint32_t stamp);

  Mutex<LockRank::shared_receive_queue, os::BiasedLock> lock_;
  shm::SrqRing ring_;
  shm::ReceiveRing copies_;  // Completions are made from these, since a claim takes the request's cache line.
  std::uint32_t max_wr_ = 0;
  std::uint32_t max_sge_ = 0;
  std::uint32_t posted_ = 0;
  std::atomic<std::uint32_t> pool_size_{0};  // How many requests of the pool have ever been used.
  std::vector<std::uint32_t> free_;          // Has room for them all, so that polling allocates nothing.
  std::uint32_t index_ = 0;
  shm::SrqRecord* record_ = nullptr;
  std::optional<QueueHeap::Block> block_;
  os::Mapping copies_memory_;
  Use<ProtectionDomain> domain_{*this};
  Use<XrcDomain> xrc_domain_{*this};
  Use<CompletionQueue> xrc_cq_{*this};
  EventCounter events_;
};

}  // namespace verbena::device
