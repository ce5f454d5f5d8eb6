#include "device/live_objects.hpp"

#include <array>
#include <atomic>
#include <unordered_set>

namespace verbena::device::live_objects {
namespace {

Mutex<LockRank::live_objects> listing;
std::unordered_set<const void*>* listed = nullptr;  // Never destroyed: threads may make calls during exit.

// Some of those that are listed. It spares an event loop's calls the lock, and is changed only under that.
constinit std::array<std::atomic<const void*>, 1024> recently_checked{};

std::atomic<const void*>& place_of(const void* object) {
  return recently_checked[(reinterpret_cast<std::uintptr_t>(object) * 0x9e37'79b9'7f4a'7c15) >> 54];
}

}  // namespace

void add(const void* object) {
  const std::scoped_lock lock{listing};
  if (listed == nullptr) listed = new std::unordered_set<const void*>;
  listed->insert(object);
}

void remove(const void* object) {
  const std::scoped_lock lock{listing};
  if (listed != nullptr) listed->erase(object);
  if (place_of(object).load() == object) place_of(object).store(nullptr);
}

Status check(const void* object, const char* role) {
  if (object == nullptr) return Error{EINVAL, "{} is null", role};
  if (place_of(object).load() == object) return {};
  const std::scoped_lock lock{listing};
  if (listed != nullptr && listed->contains(object)) {
    place_of(object).store(object);
    return {};
  }
  return Error{EINVAL, "{} has already been destroyed, or its context closed; with an adapter this corrupts memory",
               role};
}

Mutex<LockRank::live_objects>& mutex() { return listing; }

}  // namespace verbena::device::live_objects
