#pragma once

#include <vector>

#include "roce/ack_delay.hpp"
#include "roce/outlet.hpp"

namespace verbena::roce {

// The ACKs that responders owe: the newest of each QP, until a batch of packets ends or AckDelay lets one wait longer.
class Acknowledgements {
 public:
  explicit Acknowledgements(Outlet& outlet) : outlet_(outlet) { owed_.reserve(kMostOwed); }

  bool is_empty() const { return owed_.empty(); }
  // `delay` is null for a QP that cannot post.
  void owe(std::uint32_t qp_number, const Way& way, const wire::Packet& ack, bool is_due, AckDelay* delay);
  void end_batch(os::Instant now);

  void send_of(std::uint32_t qp_number);
  void send_all();
  void send_overdue(os::Instant now);

 private:
  static constexpr std::size_t kMostOwed = 128;

  struct Owed {
    std::uint32_t qp_number;
    bool is_due;  // In this batch.
    std::optional<os::Instant> held_since;
    AckDelay* delay;
    Way way;
    wire::Packet ack;
  };

  void send_if(auto condition);

  Outlet& outlet_;
  std::vector<Owed> owed_;
};

}  // namespace verbena::roce
