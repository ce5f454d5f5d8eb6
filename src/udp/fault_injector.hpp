// Loses, corrupts, delays and reorders packets, as --fault asks. What it does to a packet depends only on the seed and
// on how many came before.
#pragma once

#include <map>
#include <random>
#include <vector>

#include "config/wire_options.hpp"
#include "wire/icrc.hpp"

namespace verbena::udp {

class FaultInjector {
 public:
  struct Held {
    int fd;
    wire::Envelope envelope;
    std::uint32_t interface_index;
    std::vector<std::byte> bytes;
  };

  explicit FaultInjector(const config::Impairments& impairments)
      : impairments_(impairments), random_(impairments.seed) {}

  bool loses_next() { return happens(impairments_.loss); }
  // Whether packets have to pass through hold() and take_due().
  bool holds_packets() const { return impairments_.touch_packets(); }

  // Takes a packet that has its ICRC. False if too many are held already.
  bool hold(Held packet, os::Instant now);
  std::optional<Held> take_due(os::Instant now);
  os::Instant next_due() const { return held_.empty() ? os::Instant::max() : held_.begin()->first; }

 private:
  bool happens(double share) { return share != 0 && static_cast<double>(random_() >> 11) < share * 0x1p53; }
  void corrupt(Held& packet);

  config::Impairments impairments_;
  std::mt19937_64 random_;
  std::multimap<os::Instant, Held> held_;
};

}  // namespace verbena::udp
