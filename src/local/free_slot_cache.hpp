// The slots that the agent has lately found free, so that it is not asked again for each message to one of them. A
// process takes its slot at the rendezvous before it joins the fabric, so looking there never misses a newcomer.
#pragma once

#include <map>

#include "fabric/rendezvous.hpp"
#include "os/clock.hpp"

namespace verbena::local {

class FreeSlotCache {
 public:
  FreeSlotCache(const fabric::Rendezvous& rendezvous, std::uint32_t own_slot)
      : rendezvous_(rendezvous), own_slot_(own_slot) {}

  void note(std::uint32_t slot);
  bool is_still_free(std::uint32_t slot);

 private:
  const fabric::Rendezvous& rendezvous_;
  std::uint32_t own_slot_;
  std::map<std::uint32_t, os::Instant> trusted_until_;
};

}  // namespace verbena::local
