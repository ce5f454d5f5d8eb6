// Keeps a thread's polling from slowing down the peer that it is waiting for.
#pragma once

#include <algorithm>
#include <cstdint>

#include "os/backoff.hpp"

namespace verbena::device {

class PollPacing {
 public:
  static PollPacing& of_this_thread() {
    [[gnu::tls_model("initial-exec")]] static thread_local constinit PollPacing pacing;
    return pacing;
  }

  void on_send() { one_way_batches_ = 0; }
  void on_offer_taken() { empty_polls_ = 0; }  // The peer is running.
  bool is_in_stream() const { return one_way_batches_ == kBatchesOfAStream; }

  void before_poll() {
    // With more spinners than cores, this thread may be what keeps its peer from running. It yields before it looks,
    // or "empty" would be a time slice old, and the program could see a disconnection before what preceded it.
    if (empty_polls_ >= kEmptyPollsBeforeYield) [[unlikely]] {
      empty_polls_ -= kEmptyPollsBetweenYields;
      os::yield_cpu();
    }
    // A receiver that keeps up with a stream takes each cache line from the sender just before it is written, and both
    // then wait for every line. Letting a batch gather avoids that. A thread that answers what it gets never waits.
    if (!is_in_stream() || !wants_larger_batch_) [[likely]]
      return;
    for (const auto until = os::Clock::now() + kGathering; os::Clock::now() < until;) os::relax_cpu();
  }

  void after_poll(std::uint32_t arrived, int taken, bool has_more) {
    if (taken != 0) {
      if (arrived != 0) {
        one_way_batches_ = empty_polls_ < kEmptyPollsOfAPause ? std::min(one_way_batches_ + 1, kBatchesOfAStream) : 0;
        is_behind_ = arrived >= kLargeBatch;
      }
      wants_larger_batch_ = !has_more && !is_behind_;
      empty_polls_ = 0;
      return;
    }
    wants_larger_batch_ = false;
    ++empty_polls_;
  }

 private:
  static constexpr std::uint32_t kBatchesOfAStream = 16;
  static constexpr std::uint32_t kLargeBatch = 192;
  static constexpr std::uint32_t kEmptyPollsOfAPause = 64;
  static constexpr auto kGathering = std::chrono::nanoseconds{2000};
  static constexpr std::uint32_t kEmptyPollsBeforeYield = 2048;
  static constexpr std::uint32_t kEmptyPollsBetweenYields = 256;

  std::uint32_t empty_polls_ = 0;
  std::uint32_t one_way_batches_ = 0;
  bool wants_larger_batch_ = false;
  bool is_behind_ = false;  // The next batch gathers while this one is handled.
};

}  // namespace verbena::device
