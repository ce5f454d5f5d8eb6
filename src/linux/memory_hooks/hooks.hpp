// What the hooks on libc's memory calls share. They tell the device when registered pages are unmapped or discarded.
#pragma once

#include <unistd.h>

#include "base/immovable.hpp"
#include "os/linux/interposing.hpp"
#include "os/linux/memory_listener.hpp"

// Stands in for libc's `name`, under libc's version of it but not as the default one. The loader binds calls to it, and
// dlsym passes it over. UCX, libfabric and Open MPI patch the code that dlsym finds, and must go on patching libc's, or
// their registration caches would miss what `free` unmaps.
#define VERBENA_HOOK(type, name, parameters)                                \
  extern "C" [[gnu::visibility("default")]] type wrapped_##name parameters; \
  asm(".symver wrapped_" #name ", " #name "@" VERBENA_LIBC_VERSION);        \
  type wrapped_##name parameters

// glibc's record of where the heap ends. Reading it costs less than sbrk(0), which others may have hooked.
extern "C" [[gnu::visibility("default")]] void* __curbrk;

namespace verbena::memory_hooks {

inline std::atomic<os::MemoryListener*> listener{nullptr};

// One memory call of the program.
class Call {
 public:
  // False while the process has never registered memory.
  explicit operator bool() const { return registrations_ != 0; }
  os::MemoryListener* operator->() const { return listener_; }

  void has_unmapped(os::AddressRange range, os::Unmapping cause) const {
    if (!range.is_empty()) listener_->after_unmapping(range, cause, registrations_);
  }

 private:
  os::MemoryListener* listener_ = listener.load(std::memory_order_acquire);
  std::uint64_t registrations_ = listener_ != nullptr ? listener_->registrations() : 0;
};

inline std::uint64_t address_of(const void* pointer) { return reinterpret_cast<std::uint64_t>(pointer); }
inline std::uint64_t round_up_to_page(std::uint64_t address) { return (address + getpagesize() - 1) & -getpagesize(); }
inline os::AddressRange pages_at(const void* start, std::size_t size) {
  return {address_of(start), round_up_to_page(address_of(start) + size)};
}

// Reports the pages by which the heap has shrunk while this lasted.
class BreakWatch : Immovable {
 public:
  BreakWatch(const Call& call, os::Unmapping cause) : call_(call), cause_(cause) {}
  ~BreakWatch() {
    if (const std::uint64_t now = current(); now < before_) [[unlikely]]
      call_.has_unmapped({round_up_to_page(now), round_up_to_page(before_)}, cause_);
  }

 private:
  static std::uint64_t current() { return address_of(__atomic_load_n(&__curbrk, __ATOMIC_RELAXED)); }

  const Call& call_;
  os::Unmapping cause_;
  std::uint64_t before_ = current();
};

}  // namespace verbena::memory_hooks
