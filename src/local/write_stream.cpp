#include "local/write_stream.hpp"

namespace verbena::local {
namespace {

using namespace std::chrono_literals;

constexpr auto kStreamPatience = 10us;

// WRITEs that have lain this long were left by both programs, until the backlog's timer came. That must stay rare.
constexpr auto kStall = 500us;
constexpr auto kBarAfterStall = 1s;

}  // namespace

bool WriteStream::open(OfferClient& offers) {
  last_progress_ = os::Clock::now();
  if (last_progress_ < barred_until_ || !offers.acquire()) return false;
  offers_ = &offers;
  oldest_ = performed_ = offers.offered();
  return true;
}

void WriteStream::ask_owner() {
  const std::uint64_t performed = offers_->read_performed();
  const os::Instant now = os::Clock::now();
  if (performed > performed_) {
    performed_ = performed;
    last_progress_ = now;
    offers_->note_outcome(true);
  } else if (now - last_progress_ > kStreamPatience) {
    note_settled(offers_->withdraw());
    if (is_ending_ && performed_ != offers_->offered() && now - last_progress_ > kStall)
      barred_until_ = now + kBarAfterStall;
  }
}

void WriteStream::settle(OfferServer& own_server) {
  if (is_ending_) return;
  // One wait is enough for an owner that has stopped in the middle of an offer.
  note_settled(std::exchange(has_waited_, true) ? offers_->withdraw() : offers_->settle(os::Clock::now(), own_server));
}

void WriteStream::note_settled(std::optional<std::uint64_t> performed) {
  if (!performed) return;
  performed_ = *performed;
  is_ending_ = true;
  offers_->note_outcome(performed_ == offers_->offered());
}

void WriteStream::end() {
  if (is_open()) std::exchange(offers_, nullptr)->release();
  is_ending_ = has_waited_ = false;
}

}  // namespace verbena::local
