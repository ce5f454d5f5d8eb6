// Slows a UC or UD QP, which has no window, while a host sends it CNPs.
#pragma once

#include <optional>

#include "base/ip_address.hpp"
#include "os/clock.hpp"

namespace verbena::roce {

// The least time between two CNPs of one QP.
inline constexpr std::chrono::microseconds kCnpInterval{50};

// Each CNP stops the QP's packets to that host until the next could be due. One packet is sent between two stops,
// however many CNPs come. It does no I/O and reads no clock.
class Throttle {
 public:
  void on_notification(const IpAddress& from) { congested_ = from; }

  // Whether a packet to `destination` has to wait.
  bool holds(const IpAddress& destination, os::Instant now) {
    if (congested_ != destination) [[likely]]
      return false;
    if (!stop_end_) stop_end_ = now + kCnpInterval;
    if (now < *stop_end_) return true;
    *this = {};
    return false;
  }

 private:
  std::optional<IpAddress> congested_;
  std::optional<os::Instant> stop_end_;
};

}  // namespace verbena::roce
