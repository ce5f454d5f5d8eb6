// The QPs that have an unsignalled request in flight, for whose outcome nothing waits. Their next post takes it, and
// this wakes those that fall quiet instead. Thread-safe.
#pragma once

#include <memory>

#include "base/atomic_set.hpp"
#include "os/event_loop.hpp"
#include "shm/records.hpp"

namespace verbena::device {

class QuietSenders {
 public:
  // `wake` is called on the loop.
  Status start(os::EventLoop& loop, std::function<void(std::uint32_t qp)> wake);

  // Call it for each request that could be left in flight. The timer costs more than sparse requests could save.
  bool are_requests_dense();
  void note_post(std::uint32_t qp);

 private:
  void on_tick();

  std::atomic<os::Instant> last_request_{};
  std::atomic<std::uint32_t> dense_requests_{0};
  std::atomic<bool> is_ticking_{false};
  AtomicSet<shm::kMaxQp> since_last_tick_{};
  AtomicSet<shm::kMaxQp> before_last_tick_{};
  std::unique_ptr<os::Timer> timer_;
  std::function<void(std::uint32_t)> wake_;
};

}  // namespace verbena::device
