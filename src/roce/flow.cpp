#include "roce/flow.hpp"

#include <algorithm>
#include <utility>

#include "roce/protocol.hpp"

namespace verbena::roce {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t kOnePacket = wire::kMaxPayloadSize + kPacketOverhead;
// One packet may always go. From here it takes several round trips without a loss before a second may, so that a crowd
// of senders does not fill the socket with packets that follow a gap.
constexpr std::uint64_t kLeastWindow = kOnePacket / 2;
// A longer queue adds no speed, and a loss makes all of it go again.
constexpr auto kEnoughQueueing = 200us;
constexpr std::uint64_t kLossFreeBeforeBursts = 256 << 20;
constexpr auto kLeastProbeDelay = 150us;
constexpr auto kFirstProbeDelay = 4ms;

}  // namespace

void Flow::wait(Member& member) {
  if (std::exchange(member.is_waiting_, true)) return;
  (last_waiting_ != nullptr ? last_waiting_->next_waiting_ : first_waiting_) = &member;
  last_waiting_ = &member;
}

void Flow::leave(Member& member) {
  if (!std::exchange(member.is_waiting_, false)) return;
  Member* before = nullptr;
  for (Member* each = first_waiting_; each != &member; each = each->next_waiting_) before = each;
  (before != nullptr ? before->next_waiting_ : first_waiting_) = std::exchange(member.next_waiting_, nullptr);
  if (last_waiting_ == &member) last_waiting_ = before;
}

void Flow::serve(os::Instant now) {
  while (has_room() && first_waiting_ != nullptr) {
    Member& member = *first_waiting_;
    leave(member);
    member.take_turn(now);
  }
}

// The window grows only while it is what holds senders back.
void Flow::on_acknowledged(std::uint64_t bytes, bool would_send_more) {
  until_bursts_ -= std::min(until_bursts_, bytes);
  if ((first_waiting_ == nullptr && !would_send_more) || is_queueing_ || window_ >= kMaxWindow) return;
  if (window_ < slow_start_end_) {
    window_ = std::min(window_ + bytes, slow_start_end_);
    return;
  }
  acknowledged_since_growth_ += bytes;
  if (acknowledged_since_growth_ < window_) return;
  acknowledged_since_growth_ = 0;
  window_ += std::min(window_ / 8, kOnePacket);
}

void Flow::on_round_trip(os::Duration sample) {
  if (least_round_trip_ == os::Duration::max()) {
    round_trip_ = sample;
    deviation_ = sample / 2;
  }
  least_round_trip_ = std::min(least_round_trip_, sample);
  deviation_ += (std::chrono::abs(sample - round_trip_) - deviation_) / 4;
  round_trip_ += (sample - round_trip_) / 8;
  is_queueing_ = sample > least_round_trip_ * 5 / 4 + kEnoughQueueing;
}

// All that is lost within one round trip has one cause.
void Flow::on_loss(os::Instant now) {
  if (now < recovery_end_) return;
  recovery_end_ = now + round_trip_;
  until_bursts_ = kLossFreeBeforeBursts;
  window_ = slow_start_end_ = std::max(window_ * 7 / 10, kLeastWindow);
  acknowledged_since_growth_ = 0;
}

os::Duration Flow::probe_delay() const {
  if (least_round_trip_ == os::Duration::max()) return kFirstProbeDelay;
  return std::max<os::Duration>(2 * round_trip_ + 4 * deviation_, kLeastProbeDelay);
}

}  // namespace verbena::roce
