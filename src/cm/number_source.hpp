// Communication ids and starting PSNs, which another host must not be able to guess.
#pragma once

#include "base/byte_order.hpp"
#include "shm/process_file.hpp"

namespace verbena::cm {

class NumberSource {
 public:
  static constexpr std::uint32_t kIdBits = 32 - shm::kSlotBits;

  NumberSource(std::uint32_t slot, std::uint64_t seed) : slot_(slot), id_key_(mix(seed)), psn_key_(mix(~seed + slot)) {}

  // A counter under a keyed permutation (a Feistel network), so no id repeats until all 2^kIdBits have been used. A
  // random id might be reused while late messages for it are still on their way.
  std::uint32_t next_id() {
    const std::uint32_t count = ids_++;
    std::uint32_t left = (count >> kHalfBits) & kHalfMask;
    std::uint32_t right = count & kHalfMask;
    for (std::uint32_t round = 0; round < kRounds; ++round) {
      const std::uint32_t mixed = left ^ (mix(id_key_ ^ mix(round << kHalfBits | right)) & kHalfMask);
      left = right;
      right = mixed;
    }
    return slot_ << kIdBits | left << kHalfBits | right;
  }

  std::uint32_t next_psn() { return mix(psn_key_ ^ mix(psns_++)) & kMask24; }

 private:
  static_assert(kIdBits % 2 == 0);
  static constexpr std::uint32_t kHalfBits = kIdBits / 2;
  static constexpr std::uint32_t kHalfMask = (1U << kHalfBits) - 1;
  static constexpr std::uint32_t kRounds = 8;

  // The output function of SplitMix64.
  static constexpr std::uint64_t mix(std::uint64_t value) {
    value = (value ^ (value >> 30)) * 0xbf58'476d'1ce4'e5b9;
    value = (value ^ (value >> 27)) * 0x94d0'49bb'1331'11eb;
    return value ^ (value >> 31);
  }

  std::uint32_t slot_;
  std::uint64_t id_key_;
  std::uint64_t psn_key_;
  std::uint32_t ids_ = 0;
  std::uint64_t psns_ = 0;
};

}  // namespace verbena::cm
