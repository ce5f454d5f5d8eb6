// The slots that the agent has lately found free, so that it is not asked again for each message to one of them. A
// process takes its slot's name before it joins the fabric, so probing that name never misses a newcomer.
#pragma once

#include <map>
#include <optional>

#include "fabric/rendezvous.hpp"
#include "os/clock.hpp"

namespace verbena::local {

class FreeSlotCache {
 public:
  FreeSlotCache(const std::string& fabric, std::uint32_t own_slot);

  void note(std::uint32_t slot);
  bool is_still_free(std::uint32_t slot);

 private:
  std::optional<fabric::SlotProbe> probe_;
  std::uint32_t own_slot_;
  std::map<std::uint32_t, os::Instant> trusted_until_;
};

}  // namespace verbena::local
