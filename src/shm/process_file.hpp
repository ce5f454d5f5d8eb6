// Each process has one sparse memfd that holds all that it shares. The agent keeps a descriptor of it and hands that to
// peers. A new file is all zeros, and zeros are a valid state of everything in it.
#pragma once

#include <algorithm>
#include <atomic>
#include <compare>
#include <cstdint>

#include "base/ip_address.hpp"
#include "config/identity.hpp"
#include "os/shared_file.hpp"

namespace verbena::shm {

// A slot is a process's number in its fabric, and the top bits of its QP numbers and communication ids. Slot 0 and the
// last are never given out: they hold the special QP numbers 0, 1 and 0xffffff.
inline constexpr std::uint32_t kSlotBits = 10;
inline constexpr std::uint32_t kSlotCount = 1U << kSlotBits;

// A slot, and above it random bits that tell its successive holders apart. Zero is nobody.
struct ProcessId {
  std::uint64_t value = 0;

  constexpr std::uint32_t slot() const { return static_cast<std::uint32_t>(value % kSlotCount); }
  constexpr auto operator<=>(const ProcessId&) const = default;
};

// What `verbena fault` has done to the fabric's devices, with a bit for each.
struct alignas(2) Outages {
  std::uint8_t ports_down = 0;
  std::uint8_t removed = 0;

  bool is_down(std::uint32_t device) const { return ((ports_down | removed) >> device & 1) != 0; }
  bool is_removed(std::uint32_t device) const { return (removed >> device & 1) != 0; }
  Outages with(Outages more) const {
    return {static_cast<std::uint8_t>(ports_down | more.ports_down), static_cast<std::uint8_t>(removed | more.removed)};
  }
  Outages without(Outages ended) const {
    return {static_cast<std::uint8_t>(ports_down & ~ended.ports_down),
            static_cast<std::uint8_t>(removed & ~ended.removed)};
  }
  bool operator==(const Outages&) const = default;
};

// The start of the file.
struct Presence {
  static constexpr std::uint32_t kDied = 0x4000'0000;  // In `life`. It is Linux's FUTEX_OWNER_DIED.

  ProcessId id;
  std::uint64_t pid_namespace;  // Its inode number, or 0 if unknown.
  std::int32_t pid;             // In the process's own pid namespace.
  // A robust futex that the service thread holds: the kernel marks it on exit or exec, and so does the agent.
  std::atomic<std::uint32_t> life;
  // The agent increments it whenever a multicast group changes, before it answers the process that made the change.
  std::atomic<std::uint32_t> multicast_epoch;

  // The agent sets it before it admits the process, and sends a message when it changes it.
  std::atomic<Outages> outages;
  std::atomic<Outages> applied_outages;  // Those that the process has acted on.

  // These two are set only in a shared fabric. The agent keeps the GIDs up to date.
  std::uint64_t network_namespace;
  std::array<IpAddress, config::kGidTableLength> gids;

  bool has_gid(const IpAddress& gid) const { return gid.is_loopback() || std::ranges::count(gids, gid) != 0; }
  bool is_alive() const { return (life.load(std::memory_order_acquire) & kDied) == 0; }
};

// The number under which a process shares its memory file. Exported files are numbered from 1, and pipes at random.
inline constexpr std::uint64_t kMemoryFileNumber = 0;
// That of the notifier client which a member of a shared fabric lends to those in other network namespaces.
inline constexpr std::uint64_t kNotifierClientNumber = UINT64_MAX - 1;

inline constexpr std::uint64_t kPresenceOffset = 0;
inline constexpr std::uint64_t kDeviceOffset = std::uint64_t{1} << 30;      // Laid out in shm/tables.hpp.
inline constexpr std::uint64_t kMovedPagesOffset = std::uint64_t{1} << 40;  // Managed by memory::PageMover.
inline constexpr std::uint64_t kProcessFileSize = std::uint64_t{1} << 62;

inline Result<os::Fd> create_process_file() { return os::create_shared_file("verbena", kProcessFileSize); }

}  // namespace verbena::shm
