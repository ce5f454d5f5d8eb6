// Reaches the memory that a peer does not share, by system call: through its memory file or by a cross-memory call,
// whichever is allowed and quicker. Thread-safe.
#pragma once

#include "device/buffers.hpp"
#include "device/own_process.hpp"
#include "os/cross_memory.hpp"
#include "os/memory_file.hpp"
#include "shm/local_tables.hpp"

namespace verbena::local {

class PrivateMemory {
 public:
  enum class Outcome : std::uint8_t {
    by_memory_file,
    by_cross_memory,
    unmapped,  // At either end.
    needs_owner
  };

  PrivateMemory(const device::OwnProcess& self, os::MemoryFiles& files, const shm::Presence& peer,
                const shm::LocalTables& tables);

  // Copies between `there`, in the peer, and `here`. Unless it succeeds, the end of the message has not been copied.
  Outcome copy(bool reads, const device::Buffer& there, std::byte* here, bool ends_message);
  bool allows_cross_memory() const { return cross_memory_.is_allowed(); }

 private:
  os::MemoryFile* memory_file();
  [[gnu::noinline]] os::MemoryFile* fetch_memory_file();

  const device::OwnProcess& self_;
  os::MemoryFiles& files_;
  const shm::Presence& peer_;
  const shm::LocalTables& tables_;
  os::CrossMemory cross_memory_;
  std::atomic<os::MemoryFile*> file_{nullptr};
  std::unique_ptr<os::MemoryFile> file_owner_;
  std::atomic<os::Instant> next_fetch_{};
};

inline bool is_copied(PrivateMemory::Outcome outcome) { return outcome <= PrivateMemory::Outcome::by_cross_memory; }

}  // namespace verbena::local
