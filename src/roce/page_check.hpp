#pragma once

#include "device/key_rules.hpp"
#include "os/mapping.hpp"

namespace verbena::roce {

// Nothing is pinned, so a program may have unmapped memory that is still registered. A packet must then fail its
// request, and not raise a signal in whichever thread happens to handle it. One system call covers a run of packets.
class PageCheck {
 public:
  enum class Use : bool { reading, writing };

  // `goes_on` says that later packets will use the memory that follows.
  device::Verdict check(const device::Consequence& kind, const device::Buffers& buffers, device::Buffers::Range range,
                        Use use, bool goes_on) {
    device::Verdict fault = std::nullopt;
    buffers.for_each_piece(range, [&](const device::Buffer& piece, std::uint32_t /*done*/) {
      if (piece.record == nullptr || is_usable(piece, use, goes_on)) [[likely]]
        return;
      fault = unreachable_memory(kind, piece, use == Use::writing);
    });
    return fault;
  }

  void forget() { known_ = {}; }

 private:
  static constexpr std::uint64_t kLookAhead = 64 << 10;

  bool is_usable(const device::Buffer& piece, Use use, bool goes_on) {
    auto& [begin, end] = known_[static_cast<std::size_t>(use)];
    if (piece.address >= begin && piece.address + piece.length <= end) return true;
    const auto covers = [&, &first = begin, &last = end](std::uint64_t length) {
      if (!os::fault_in(piece.address, length, use == Use::writing)) return false;
      first = os::page_floor(piece.address);
      last = os::page_ceiling(piece.address + length);
      return true;
    };
    const device::KeyRecord& key = *piece.record;
    return (goes_on && !key.is_on_demand() && covers(std::min(kLookAhead, key.address + key.length - piece.address))) ||
           covers(piece.length);
  }

  std::array<std::pair<std::uint64_t, std::uint64_t>, 2> known_{};
};

}  // namespace verbena::roce
