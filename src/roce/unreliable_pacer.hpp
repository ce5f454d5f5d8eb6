// Holds UC and UD packets back where a lossless link would, since nothing acknowledges them. Marker packets go among
// them, and the receiver echoes each one that it takes from its socket. A receiver that does not, because it is stopped
// or is not Verbena, gets packets at full speed until it does. It does no I/O and reads no clock.
#pragma once

#include <optional>

#include "os/clock.hpp"
#include "roce/protocol.hpp"

namespace verbena::roce {

class UnreliablePacer {
 public:
  // Whether another packet has to wait.
  bool holds(os::Instant now);
  void on_sent(std::size_t payload_size) { sent_ += 2 * (payload_size + kPacketOverhead) / kUnit; }
  // The PSN of a marker that is due now, if one is.
  std::optional<std::uint32_t> take_marker(os::Instant now);
  void on_echo(std::uint32_t psn);

 private:
  // The unit of the counts below, in bytes. A packet counts for what a socket's buffer charges when it arrives alone.
  static constexpr std::uint32_t kUnit = 256;

  std::uint64_t sent_ = 0;
  std::uint64_t marked_ = 0;
  std::uint64_t echoed_ = 0;
  bool has_echoed_ = false;
  bool is_silent_ = false;
  std::optional<os::Instant> held_since_;
  os::Instant last_marker_;
};

}  // namespace verbena::roce
