// A CQ's entries, and their link to the work queues whose slots they free when polled, as on an adapter.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

#include "os/clock.hpp"

namespace verbena::device {

class WorkQueue {
 public:
  // The program has polled the completion that carries `mark`. Called with that CQ locked.
  virtual void retire(std::uint32_t mark) = 0;

 protected:
  ~WorkQueue() = default;
};

struct Completion {
  ibv_wc wc;
  std::uint64_t timestamp;  // Only in a CQ that wants them.
  WorkQueue* queue;
  std::uint32_t mark;
};

// The device's clock: nanoseconds of os::Clock.
inline std::uint64_t timestamp_now() { return std::chrono::nanoseconds{os::Clock::now().time_since_epoch()}.count(); }

}  // namespace verbena::device
