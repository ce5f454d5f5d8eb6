#include "udp/fault_injector.hpp"

namespace verbena::udp {
namespace {

constexpr std::size_t kMaxHeld = 16384;
constexpr auto kReorderDelay = std::chrono::microseconds{500};

}  // namespace

bool FaultInjector::hold(Held packet, os::Instant now) {
  if (happens(impairments_.corrupt)) corrupt(packet);
  const os::Instant due = now + impairments_.delay + (happens(impairments_.reorder) ? kReorderDelay : os::Duration{});
  if (held_.size() == kMaxHeld) return false;
  held_.emplace(due, std::move(packet));
  return true;
}

// Flips a bit that the ICRC covers. Flipping any other would deliver a wrong packet, where a dropped one is wanted.
void FaultInjector::corrupt(Held& packet) {
  std::uint64_t bit = random_();
  const auto flip = [&] { packet.bytes[bit / 8 % packet.bytes.size()] ^= std::byte{1} << bit % 8; };
  for (flip(); verify(packet.envelope, 0, packet.bytes); flip()) {
    flip();
    ++bit;
  }
}

std::optional<FaultInjector::Held> FaultInjector::take_due(os::Instant now) {
  if (next_due() > now) return std::nullopt;
  return std::move(held_.extract(held_.begin()).mapped());
}

}  // namespace verbena::udp
