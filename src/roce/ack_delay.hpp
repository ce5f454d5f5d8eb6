// Decides whether a QP's ACK may wait for the program's reply and leave in the same datagram, which halves the system
// calls of an exchange. The QP must have been replying promptly to each message, and for longer after each miss: a
// sender that waits for its completion would wait for the ACK too.
#pragma once

#include <algorithm>
#include <optional>

#include "os/clock.hpp"

namespace verbena::roce {

class AckDelay {
 public:
  static constexpr std::chrono::microseconds kPrompt{100};

  // An ACK is due. True if it may wait.
  bool on_message(os::Instant now) {
    if (unanswered_since_) on_silence(now);
    unanswered_since_ = now;
    return answers_ >= needed_;
  }

  void on_post(os::Instant now) {
    if (!unanswered_since_) return;
    if (now - *unanswered_since_ > kPrompt) return on_silence(now);
    unanswered_since_.reset();
    if (++answers_ % kHalvingInterval == 0) needed_ = std::max(needed_ / 2, kLeastNeeded);
  }

  void on_silence(os::Instant now) {
    if (answers_ >= needed_ && unanswered_since_ && now - *unanswered_since_ > kPrompt)
      needed_ = std::min(needed_ * 2, kMostNeeded);
    answers_ = 0;
    unanswered_since_.reset();
  }

 private:
  static constexpr std::uint64_t kLeastNeeded = 8, kMostNeeded = 1024, kHalvingInterval = 128;

  std::optional<os::Instant> unanswered_since_;
  std::uint64_t answers_ = 0;  // Prompt replies in a row.
  std::uint64_t needed_ = kLeastNeeded;
};

}  // namespace verbena::roce
