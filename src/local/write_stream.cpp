#include "local/write_stream.hpp"

namespace verbena::local {
namespace {

using namespace std::chrono_literals;

constexpr auto kStreamPatience = 10us;
constexpr auto kPatienceWithFollower = 1us;  // The owner may be letting a batch gather.

// WRITEs that have lain this long were left by both programs, until the backlog's timer came. That must stay rare.
constexpr auto kStall = 500us;
constexpr auto kBarAfterStall = 1s;

}  // namespace

bool WriteStream::open(RelayClient& relay) {
  last_progress_ = os::Clock::now();
  if (last_progress_ < barred_until_ || !relay.acquire_to_offer()) return false;
  relay_ = &relay;
  oldest_ = relay.published();
  return true;
}

void WriteStream::ask_owner() {
  const bool has_progress = relay_->look_for_progress();
  const os::Instant now = os::Clock::now();
  if (has_progress) {
    last_progress_ = now;
    relay_->note_outcome(true);
  } else if (now - last_progress_ > kStreamPatience && relay_->withdraw()) {
    note_settled();
    if (relay_->performed() != relay_->published() && now - last_progress_ > kStall)
      barred_until_ = now + kBarAfterStall;
  }
}

void WriteStream::settle(RelayWatch& own_relays) {
  using Wait = RelayClient::Wait;
  if (is_ending_) return;
  // One wait is enough for an owner that has stopped in the middle of a chunk.
  if (std::exchange(has_waited_, true)) return relay_->withdraw() ? note_settled() : void();
  Wait wait = Wait::progress;
  while (wait == Wait::progress && relay_->performed() != relay_->published())
    wait = relay_->await(os::RoughClock::now(), kPatienceWithFollower, own_relays);
  if (wait != Wait::timed_out) note_settled();
}

void WriteStream::note_settled() {
  is_ending_ = true;
  relay_->note_outcome(relay_->performed() == relay_->published());
}

void WriteStream::end() {
  if (is_open()) std::exchange(relay_, nullptr)->release();
  is_ending_ = has_waited_ = false;
}

}  // namespace verbena::local
