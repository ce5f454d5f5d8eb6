// The contexts and objects that the program may still name. With an adapter a stale handle crashes or corrupts the
// heap; here the control path looks it up first. Those inherited through fork stay listed. Thread-safe.
#pragma once

#include "base/lock_rank.hpp"
#include "base/result.hpp"

namespace verbena::device::live_objects {

void add(const void* object);
void remove(const void* object);
// EINVAL unless `object` is listed. `role` is its name among the call's arguments.
Status check(const void* object, const char* role);

// Also guards which objects use which, and is held around fork. No other lock is taken under it.
Mutex<LockRank::live_objects>& mutex();

}  // namespace verbena::device::live_objects
