// How the preloaded libverbena-memory.so tells the device of the program's memory calls.
#pragma once

#include <atomic>
#include <cstddef>

#include "os/address_range.hpp"

namespace verbena::os {

// Any thread may call it, also from inside an allocator or a signal handler. Every method keeps errno.
class MemoryListener {
 public:
  // Read it before a memory call and pass it to after_unmapping. A region that is registered later may lie in new
  // memory at the same address, and is left alone. It is 0 until the first registration.
  std::uint64_t registrations() const { return registrations_.load(std::memory_order_acquire); }

  // False if no region touches the range. It takes no lock and makes no system call.
  virtual bool may_be_registered(AddressRange range) const = 0;

  virtual void before_unmapping(AddressRange range) = 0;  // The call may still fail.
  virtual void after_unmapping(AddressRange range, Unmapping cause, std::uint64_t registrations_before) = 0;
  virtual void before_protecting(AddressRange range, int protection) = 0;
  virtual void on_advice(AddressRange range) = 0;  // For madvise that discards nothing.

  // The next two may allocate.
  virtual AddressRange segment_at(std::uint64_t address) = 0;  // What shmdt would detach.
  // Calls `trim`, which does not say which pages it discards, and works that out.
  virtual int call_malloc_trim(int (*trim)(std::size_t), std::size_t padding) = 0;

 protected:
  ~MemoryListener() = default;

  std::atomic<std::uint64_t> registrations_{0};
};

}  // namespace verbena::os

// Null unless that library is loaded. The listener must last until another, or null, is set.
extern "C" [[gnu::weak, gnu::visibility("default")]] void verbena_set_memory_listener(
    verbena::os::MemoryListener* listener);
