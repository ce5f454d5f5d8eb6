// The local transport's share of a process file. All of it lies in the file of the process that receives, so that
// nothing is lost when a sender dies, and all of it can be set up by the sender while that process is stopped.
#pragma once

#include "shm/tables.hpp"

namespace verbena::shm {

// A range of the owner's address space that peers can map too. A region's Placement lists its extents, each as its
// index plus one.
struct ExtentRecord {
  std::atomic<std::uint64_t> id;  // Never used twice; 0 while the record is free.
  std::uint64_t address;
  std::uint64_t length;
  std::uint64_t file;  // The number of an exported file, or 0 for the process file.
  std::uint64_t offset;
  bool writable;
};

inline constexpr std::uint32_t kMaxExtents = 4096;
inline constexpr std::uint32_t kMaxRings = 49152;

struct LocalTables {
  struct RingUse {
    std::atomic<std::uint64_t> sender;  // A ProcessId, or 0 while the ring is free.
    std::uint32_t next;                 // Links the stack of new rings in CqRecord::inbox: an index plus one.
    bool is_stranded;                   // Set by the owner: the sender is dead, and the ring is still in that stack.
  };

  std::atomic<std::uint64_t> guard_address;  // See os::CrossMemory.
  std::atomic<std::uint32_t> ring_limit;     // No ring at or above this index was ever claimed.
  std::atomic<bool> shares_memory_file;
  alignas(kCacheLine) AtomicSet<kSlotCount> relays_in_use;  // Their requesters insist.
  AtomicSet<kSlotCount> relays_to_watch;
  AtomicSet<kMaxRings> rings_in_use;  // A hint for finding a free ring: `sender` decides.
  alignas(kCacheLine) std::array<ExtentRecord, kMaxExtents> extents;
  std::array<RingUse, kMaxRings> rings;
};

inline constexpr std::uint64_t kRelaySpacing = 2 << 20;
inline constexpr std::uint64_t kRingSpacing = 512 << 10;
inline constexpr std::uint64_t kRelaysOffset = kTransportOffset + kSegmentSize;
inline constexpr std::uint64_t kRingsOffset = kRelaysOffset + kSlotCount * kRelaySpacing;
static_assert(kRingsOffset + kMaxRings * kRingSpacing <= kDeviceEnd);

}  // namespace verbena::shm
