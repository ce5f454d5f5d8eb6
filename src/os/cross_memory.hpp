// Reads and writes another process's memory by system call: on Linux, process_vm_readv and process_vm_writev.
#pragma once

#include <atomic>

#include "os/mapping.hpp"
#include "os/process.hpp"

namespace verbena::os {

// A dead peer's pid may go to another process at any moment. So each call begins with one byte of a guard page that
// the peer has placed at random, and in the wrong address space it fails before any data moves. Thread-safe.
class CrossMemory {
 public:
  enum class Outcome : std::uint8_t { done, forbidden, unmapped };

  static Result<Mapping> make_guard_page();

  // `knows_pid` says that the peer is in this process's pid namespace.
  CrossMemory(Pid pid, bool knows_pid, std::uint64_t guard_address)
      : is_allowed_(knows_pid), pid_(pid), guard_address_(guard_address) {}

  bool is_allowed() const { return is_allowed_.load(std::memory_order_relaxed); }

  // After `forbidden`, is_allowed() is false and the end of the message has not been copied.
  Outcome copy(bool reads, std::uint64_t remote, std::byte* local, std::uint32_t size, bool ends_message);

 private:
  Outcome copy_by_way_of_buffer(bool reads, std::uint64_t remote, std::byte* local, std::uint32_t size,
                                bool ends_message);
  Outcome copy_directly(bool reads, std::uint64_t remote, std::byte* local, std::uint32_t size, bool ends_message);
  Outcome call(bool reads, std::uint64_t remote, std::byte* local, std::uint32_t size, std::uint32_t tail);

  std::atomic<bool> is_allowed_;
  Pid pid_;
  std::uint64_t guard_address_;
};

}  // namespace verbena::os
