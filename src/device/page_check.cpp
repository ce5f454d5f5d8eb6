#include "device/page_check.hpp"

namespace verbena::device {
namespace {

constexpr std::uint64_t kLookAhead = 64 << 10;

}  // namespace

// Querying the area costs the same for any size. Faulting pages in costs for each page, but always gives an answer.
bool PageCheck::probe(const Buffer& piece, Use use, bool goes_on) {
  const bool for_writing = use == Use::writing;
  const shm::KeyRecord& key = *piece.record;
  os::AddressRange& known = known_[static_cast<std::size_t>(use)];
  if (!without_area_.contains(piece.address)) {
    const auto area = memory_.map().safe_area(piece.address, for_writing, memory_.process_file());
    if (area && piece.address + piece.length <= area->end) {
      known = *area;
      return true;
    }
    if (!area) without_area_ = {key.address, key.address + key.length};
  }
  const auto faults_in = [&](std::uint64_t length) {
    if (!os::fault_in(piece.address, length, for_writing)) return false;
    known = os::pages_touching({piece.address, piece.address + length});
    return true;
  };
  const std::uint64_t offset = piece.address - key.address;  // Beyond the length if the buffer has been redirected.
  const std::uint64_t ahead = offset < key.length ? std::min(kLookAhead, key.length - offset) : 0;
  return (goes_on && !key.is_on_demand() && ahead > piece.length && faults_in(ahead)) || faults_in(piece.length);
}

}  // namespace verbena::device
