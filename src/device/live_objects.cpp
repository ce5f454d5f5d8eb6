#include "device/live_objects.hpp"

#include <unordered_set>

#include "base/lock_rank.hpp"

namespace verbena::device::live_objects {
namespace {

Mutex<LockRank::live_objects> listing;
std::unordered_set<const void*>* listed = nullptr;  // Never destroyed: threads may make calls during exit.

}  // namespace

void add(const void* object) {
  const std::scoped_lock lock{listing};
  if (listed == nullptr) listed = new std::unordered_set<const void*>;
  listed->insert(object);
}

void remove(const void* object) {
  const std::scoped_lock lock{listing};
  if (listed != nullptr) listed->erase(object);
}

Status check(const void* object, const char* role) {
  if (object == nullptr) return Error{EINVAL, "{} is null", role};
  const std::scoped_lock lock{listing};
  if (listed != nullptr && listed->contains(object)) return {};
  return Error{EINVAL, "{} has already been destroyed, or its context closed; with an adapter this corrupts memory",
               role};
}

void lock() { listing.lock(); }
void unlock() { listing.unlock(); }

}  // namespace verbena::device::live_objects
