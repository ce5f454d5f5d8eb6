// The process's QPs, SRQs and CQs, by the indexes that peers and packets name them with.
#pragma once

#include "base/lock_rank.hpp"
#include "device/own_process.hpp"
#include "device/registry.hpp"

namespace verbena::device {

class CompletionQueue;
class QueuePair;
class SharedReceiveQueue;

class QueueRegistry {
 public:
  // Memory for the pointers of the three registries.
  static Result<os::Mapping> allocate();
  QueueRegistry(const OwnProcess& process, os::Mapping pointers);

  // Holding it also keeps the queues from being destroyed.
  Mutex<LockRank::queue_registry>& mutex() { return mutex_; }
  Registry<QueuePair>& qps() { return qps_; }
  Registry<SharedReceiveQueue>& srqs() { return srqs_; }
  Registry<CompletionQueue>& cqs() { return cqs_; }

  // Both need the lock. A freed record may be discarded with its page, so the latest epoch is remembered here.
  void release_qp(std::uint32_t index);
  std::uint32_t epoch_for_new_qp() const { return latest_released_epoch_ + 1; }

  // Takes the lock. Returns once all that had arrived is in its receive buffers.
  void drain_arrivals();

 private:
  Registry<QueuePair> qps_;
  Registry<SharedReceiveQueue> srqs_;
  Registry<CompletionQueue> cqs_;
  os::Mapping pointers_;
  const OwnProcess& process_;
  Mutex<LockRank::queue_registry> mutex_;
  std::uint32_t latest_released_epoch_ = 0;
};

}  // namespace verbena::device
