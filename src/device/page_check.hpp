// Checks that registered memory is still mapped, since a program may unmap it in a way that PageWatch cannot see. A
// peer's request must then fail, and not raise a signal in whichever thread happens to serve it.
#pragma once

#include "device/address_space.hpp"
#include "os/mapping.hpp"

namespace verbena::device {

// One system call covers a run of accesses.
class PageCheck {
 public:
  enum class Use : bool { reading, writing };
  // In its own post or poll (`caller`), the program is responsible for keeping its posted buffers mapped.
  enum class For : bool { peer, caller };

  explicit PageCheck(AddressSpace& memory) : memory_(memory) {}

  // `goes_on` hints that the memory after `piece` is about to be used too.
  bool is_usable(const Buffer& piece, Use use, bool goes_on) {
    const os::AddressRange& known = known_[static_cast<std::size_t>(use)];
    return (piece.address >= known.begin && piece.address + piece.length <= known.end) || probe(piece, use, goes_on);
  }

  MaybeFault check(const ErrorClass& kind, const Buffers& buffers, Buffers::Range range, Use use, bool goes_on,
                   For whom) {
    MaybeFault fault = std::nullopt;
    buffers.for_each_piece(range, [&](const Buffer& piece, std::uint32_t /*done*/) {
      if (piece.record == nullptr || (whom == For::caller && !piece.record->may_fault())) return;
      if (!is_usable(piece, use, goes_on)) [[unlikely]]
        fault = unreachable_memory(kind, piece, use == Use::writing);
    });
    return fault;
  }

  // Ends a run of accesses.
  void forget() { known_ = {}; }

 private:
  bool probe(const Buffer& piece, Use use, bool goes_on);

  AddressSpace& memory_;
  std::array<os::AddressRange, 2> known_{};
  os::AddressRange without_area_;  // Registered memory that safe_area() did not vouch for, so it is not asked again.
};

}  // namespace verbena::device
