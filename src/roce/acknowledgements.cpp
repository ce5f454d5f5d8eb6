#include "roce/acknowledgements.hpp"

namespace verbena::roce {

void Acknowledgements::owe(std::uint32_t qp_number, const Egress& egress, const wire::Packet& ack, bool is_due,
                           AckDelay* delay) {
  const auto found =
      std::find_if(owed_.rbegin(), owed_.rend(), [&](const Owed& owed) { return owed.qp_number == qp_number; });
  const bool is_known = found != owed_.rend();
  if (!is_known && owed_.size() == kMostOwed) send_all();
  Owed& owed = is_known ? *found : owed_.emplace_back(Owed{.qp_number = qp_number, .delay = delay, .egress = egress});
  owed.is_due |= is_due;
  owed.ack = ack;
}

void Acknowledgements::send_if(auto condition) {
  std::erase_if(owed_, [&](Owed& owed) {
    if (!condition(owed)) return false;
    if (owed.is_due || owed.held_since) tx_path_.emit(owed.egress, owed.ack);
    return true;
  });
}

void Acknowledgements::end_batch(os::Instant now) {
  send_if([now](Owed& owed) {
    if (!owed.is_due) return !owed.held_since;
    if (owed.delay == nullptr || !owed.delay->on_message(now)) return true;
    owed.is_due = false;
    owed.held_since = now;
    return false;
  });
}

void Acknowledgements::send_of(std::uint32_t qp_number) {
  send_if([qp_number](const Owed& owed) { return owed.qp_number == qp_number; });
}

void Acknowledgements::send_all() {
  send_if([](const Owed&) { return true; });
}

void Acknowledgements::send_overdue(os::Instant now) {
  send_if([now](const Owed& owed) {
    const bool is_overdue = owed.held_since && now - *owed.held_since > AckDelay::kPrompt;
    if (is_overdue) owed.delay->on_silence(now);
    return is_overdue;
  });
}

}  // namespace verbena::roce
