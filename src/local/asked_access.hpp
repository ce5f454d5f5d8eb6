// What an owner checks before it touches its memory for a requester, through the relay or an offer.
#pragma once

#include "device/key_rules.hpp"
#include "device/page_check.hpp"
#include "shm/relay.hpp"

namespace verbena::local {

// The requester has applied the rules, so what is left to check is that nothing has been revoked since. Call it under a
// guard on the queue and the key. It sets the buffer's record.
inline bool is_still_allowed(const shm::ProcessView& own, const shm::QueueRef& via, const shm::Access& access,
                             device::Buffer& buffer) {
  const shm::StateWord status = own.status_of(via.queue);
  const shm::KeyRecord& record = own.keys()[shm::key_index(buffer.key)];
  if (status.epoch != via.epoch || !status.receives() ||
      (record.lkey.load() != buffer.key && record.rkey.load() != buffer.key)) {
    return false;
  }
  // Re-registration keeps the key, so the rights and the range are checked again.
  const std::uint32_t rights = access.changes_memory()
                                   ? IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC
                                   : IBV_ACCESS_REMOTE_READ;
  buffer.record = &device::region_of(own.keys(), record);
  return (record.access & rights) != 0 &&
         device::covers(record, record.iova + (buffer.address - record.address), buffer.length);
}

inline device::PageCheck::Use use_of(const shm::Access& access) {
  return access.changes_memory() ? device::PageCheck::Use::writing : device::PageCheck::Use::reading;
}

}  // namespace verbena::local
