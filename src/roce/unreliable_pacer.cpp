#include "roce/unreliable_pacer.hpp"

namespace verbena::roce {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t kUnechoedBytes = 176 << 10;  // Linux's default receive buffer, less a margin.
constexpr auto kMarkerRepeat = 2ms;
constexpr auto kFirstEchoTimeout = 200ms;
constexpr auto kEchoTimeout = 500ms;

}  // namespace

bool UnreliablePacer::holds(os::Instant now) {
  if (is_silent_ || (sent_ - echoed_) * kUnit < kUnechoedBytes) return false;
  if (!held_since_) held_since_ = now;
  is_silent_ = now - *held_since_ > (has_echoed_ ? kEchoTimeout : kFirstEchoTimeout);
  return !is_silent_;
}

std::optional<std::uint32_t> UnreliablePacer::take_marker(os::Instant now) {
  const bool is_repeat_due = now - last_marker_ >= kMarkerRepeat;
  const bool has_enough_behind = (sent_ - marked_) * kUnit >= kUnechoedBytes / 3;
  if (is_silent_ ? !(has_enough_behind && is_repeat_due) : !has_enough_behind && !(held_since_ && is_repeat_due)) {
    return std::nullopt;
  }
  marked_ = sent_;
  last_marker_ = now;
  return sent_ & kMask24;
}

void UnreliablePacer::on_echo(std::uint32_t psn) {
  const std::int32_t behind = psn_distance(psn, sent_);
  if (behind < 0 || static_cast<std::uint64_t>(behind) >= sent_ - echoed_) return;
  echoed_ = sent_ - behind;
  has_echoed_ = true;
  is_silent_ = false;
  held_since_.reset();
}

}  // namespace verbena::roce
