#include "local/free_slot_cache.hpp"

#include "os/cancellation.hpp"

namespace verbena::local {
namespace {

// The cache expires: a process has no name if another user holds them all, and then only the agent knows of it.
constexpr auto kCacheLifetime = std::chrono::milliseconds{100};

}  // namespace

void FreeSlotCache::note(std::uint32_t slot) {
  const os::NoCancellation no_cancellation;
  // A probe that cannot see this process, as after a change of user, would not see a newcomer either.
  if (rendezvous_.is_held(own_slot_)) trusted_until_[slot] = os::coarse_now() + kCacheLifetime;
}

bool FreeSlotCache::is_still_free(std::uint32_t slot) {
  const auto found = trusted_until_.find(slot);
  if (found == trusted_until_.end()) return false;
  const os::NoCancellation no_cancellation;
  if (os::coarse_now() < found->second && !rendezvous_.is_held(slot)) return true;
  trusted_until_.erase(found);
  return false;
}

}  // namespace verbena::local
