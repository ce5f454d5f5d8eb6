// A completion ring carries arrivals from one process to one CQ. With a single producer, a sender that is stopped or
// killed at any instruction holds up nobody else. Its size is independent of the CQ's: when full, the owner drains it.
#pragma once

#include "shm/local_tables.hpp"

namespace verbena::shm {

// One cache line, so that a small message costs one transfer between cores.
struct RingEntry {
  static constexpr std::uint32_t kInlineBytes = 32;
  static constexpr std::uint32_t kRouteBytes = kCacheLine;
  enum Flags : std::uint8_t {
    kSolicited = 1 << 0,
    kHasPayload = 1 << 1,
    kDatagram = 1 << 2,
    kNewRoute = 1 << 3,      // A Route precedes the payload, and holds for the ring's later datagrams too.
    kOfferedWrite = 1 << 4,  // The payload is an RDMA WRITE's, and `write` says where it goes.
  };

  // No bit-fields: storing one reads the line first, and waits for it.
  struct Header {
    std::uint32_t length;
    std::uint32_t immediate;
    std::uint32_t qp_number;
    std::uint32_t source_qp;
    std::uint16_t srq;  // The SRQ's index plus one, or 0.
    std::uint16_t srq_request;
    std::uint8_t opcode;
    std::uint8_t flags;
    std::uint8_t status;

    std::uint32_t route_bytes() const { return (flags & kNewRoute) != 0 ? kRouteBytes : 0; }
    // How much of CompletionRing::data the entry uses.
    std::uint32_t data_bytes() const {
      const std::uint32_t bytes = route_bytes() + ((flags & kHasPayload) != 0 ? length : 0);
      return bytes <= kInlineBytes && (flags & kOfferedWrite) == 0 ? 0
                                                                   : (bytes + kCacheLine - 1) / kCacheLine * kCacheLine;
    }
  };

  struct OfferedWrite {
    std::uint64_t address;
    std::uint32_t rkey;
    std::uint32_t is_claimed;

    // If the owner is first, it places the bytes. If the sender is, the entry counts for nothing.
    bool claim() { return std::atomic_ref{is_claimed}.exchange(1) == 0; }
  };

  alignas(kCacheLine) std::atomic<std::uint32_t> stamp;  // The entry's number plus one. Written last.
  Header header;
  union {
    std::array<std::byte, kInlineBytes> payload;
    OfferedWrite write;
  };
};
static_assert(sizeof(RingEntry) == kCacheLine && sizeof(Route) <= RingEntry::kRouteBytes);

struct CompletionRing {
  static constexpr std::uint32_t kEntries = 1024;
  static constexpr std::uint32_t kDataBytes = 256 << 10;
  static constexpr std::uint32_t kMaxPayload = 64 << 10;

  // Where `bytes` of data go when `data` is filled to `position`. A payload never wraps around.
  static constexpr std::uint32_t place_data(std::uint32_t position, std::uint32_t bytes) {
    const std::uint32_t left = kDataBytes - position % kDataBytes;
    return bytes <= left ? position : position + left;
  }

  RingEntry& entry(std::uint32_t number) { return entries[number % kEntries]; }
  std::uint64_t& timestamp(std::uint32_t number) { return timestamps[number % kEntries]; }
  std::byte* data_at(std::uint32_t position) { return &data[position % kDataBytes]; }

  alignas(kCacheLine) std::atomic<std::uint32_t> entries_consumed;
  std::atomic<std::uint32_t> data_consumed;
  // Duplicates the stamps, in one word. The owner reads it only while it is behind.
  alignas(2 * kCacheLine) std::atomic<std::uint32_t> entries_produced;
  alignas(2 * kCacheLine) std::array<RingEntry, kEntries> entries;
  std::array<std::byte, kDataBytes> data;
  std::array<std::uint64_t, kEntries> timestamps;  // Touched only for a CQ that wants them.
};
static_assert(sizeof(CompletionRing) <= kRingSpacing);

// A ring's bit in CqRecord::active_rings, which it may share with other rings.
constexpr std::uint64_t activity_bit(std::uint32_t index) { return std::uint64_t{1} << (index % 64); }

constexpr std::uint64_t ring_offset(std::uint32_t index) { return kRingsOffset + index * kRingSpacing; }

}  // namespace verbena::shm
