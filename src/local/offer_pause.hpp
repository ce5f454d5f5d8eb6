// What becomes of an offer, and the pause in offers after one that the owner has not taken.
#pragma once

#include <algorithm>
#include <cstdint>

namespace verbena::local {

enum class OfferOutcome : std::uint8_t { performed, in_flight, withdrawn };

class OfferPause {
 public:
  // Call it for each request that could be offered.
  bool is_over() { return left_ == 0 || (--left_, false); }

  // An owner that takes only some offers costs more than it saves, so the pause shrinks more slowly than it grows.
  void note_outcome(bool was_taken) {
    if (was_taken) {
      length_ -= (length_ + 7) / 8;
    } else {
      left_ = length_ = std::clamp(2 * length_, kShortest, kLongest);
    }
  }

 private:
  static constexpr std::uint32_t kShortest = 2, kLongest = 4096;

  std::uint32_t length_ = 0;
  std::uint32_t left_ = 0;
};

}  // namespace verbena::local
