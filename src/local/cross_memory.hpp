#pragma once

#include <atomic>

#include "device/access.hpp"
#include "os/mapping.hpp"
#include "shm/process_file.hpp"

namespace verbena::local {

// The second way to a peer's memory: process_vm_writev and process_vm_readv. A dead peer's pid may go to another
// process at any moment, so each call begins with one byte of a page that the peer has placed at random: in the wrong
// address space it fails before any data moves. Thread-safe.
class CrossMemory {
 public:
  enum class Outcome : std::uint8_t { done, forbidden, unmapped };

  static Result<os::Mapping> make_guard_page();

  CrossMemory(const shm::Presence& self, const shm::Presence& peer, std::uint64_t guard_address);

  bool is_allowed() const { return is_allowed_.load(std::memory_order_relaxed); }

  // A plain read or write. After `forbidden` it is no longer allowed, and the end of the message has not moved.
  Outcome copy(const device::Access& access, std::uint64_t remote, std::byte* local, std::uint32_t size,
               bool ends_message);

 private:
  Outcome copy_by_way_of_buffer(bool reads, std::uint64_t remote, std::byte* local, std::uint32_t size,
                                bool ends_message);
  Outcome copy_directly(bool reads, std::uint64_t remote, std::byte* local, std::uint32_t size, bool ends_message);
  Outcome call(bool reads, std::uint64_t remote, std::byte* local, std::uint32_t size, std::uint32_t tail);

  std::atomic<bool> is_allowed_;
  int pid_;
  std::uint64_t guard_address_;
};

}  // namespace verbena::local
