// The other fabrics of this network namespace, and what keeps this one from reaching them. Thread-safe.
#pragma once

#include <bitset>

#include "base/lock_rank.hpp"
#include "fabric/announcement.hpp"
#include "fabric/named_rendezvous.hpp"

namespace verbena::fabric {

// Each answer is empty if nothing on the host explains it.
class Neighbours {
 public:
  explicit Neighbours(const config::Settings& settings) : own_(Announcement::of(settings)) {}

  // For a request that found no listener, or no CM at all.
  std::optional<Error> explain_no_listener(const IpAddress& address, std::uint64_t service_id);
  // For a request that was refused, as it is if the listener has another address. `is_own`: this fabric has `address`.
  std::optional<Error> explain_refusal(const IpAddress& address, bool is_own, std::uint64_t service_id);
  // For a QP number whose slot nobody holds in this fabric.
  std::optional<Error> explain_empty_slot(std::uint32_t slot);
  void note_death(std::uint32_t slot);

 private:
  void refresh();
  std::optional<Error> difference_to(const Announcement& other, const char* program) const;

  const Announcement own_;
  Mutex<LockRank::neighbours> mutex_;
  std::vector<Announcement> fabrics_;
  std::optional<std::vector<HeldSlot>> slots_;
  os::Instant next_refresh_{};
  std::bitset<shm::kSlotCount> slots_of_dead_;
};

}  // namespace verbena::fabric
