// The ACKs that responders owe: the newest of each QP, until a batch of packets ends or AckDelay lets one wait longer.
#pragma once

#include <vector>

#include "roce/ack_delay.hpp"
#include "roce/tx_path.hpp"

namespace verbena::roce {

class Acknowledgements {
 public:
  explicit Acknowledgements(TxPath& tx_path) : tx_path_(tx_path) { owed_.reserve(kMostOwed); }

  bool is_empty() const { return owed_.empty(); }
  // `delay` is null for a QP that has no send queue.
  void owe(std::uint32_t qp_number, const Egress& egress, const wire::Packet& ack, bool is_due, AckDelay* delay);
  void end_batch(os::Instant now);

  void send_of(std::uint32_t qp_number);
  void send_all();
  void send_overdue(os::Instant now);

 private:
  static constexpr std::size_t kMostOwed = 128;

  struct Owed {
    std::uint32_t qp_number;
    bool is_due;  // A packet of this batch has asked for it.
    std::optional<os::Instant> held_since;
    AckDelay* delay;
    Egress egress;
    wire::Packet ack;
  };

  void send_if(auto condition);

  TxPath& tx_path_;
  std::vector<Owed> owed_;
};

}  // namespace verbena::roce
