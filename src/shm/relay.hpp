// The relay: a ring of chunks, each an access that the owner of some memory is to perform for a requester. There is one
// for each requesting process.
//
// An owner that is polling reaches its own memory more cheaply than a requester's system call can. So a chunk may be an
// offer, which the requester withdraws if it is not taken soon. Where there is no other way, the requester insists.
#pragma once

#include "os/mapping.hpp"
#include "shm/access.hpp"
#include "shm/local_tables.hpp"

namespace verbena::shm {

// The queue through which memory is reached. The owner performs nothing once that has failed or been reset.
struct QueueRef {
  QueueId queue;
  std::uint32_t epoch;

  bool operator==(const QueueRef&) const = default;
};

struct RelayChunk {
  static constexpr std::uint32_t kInlineBytes = 224;

  // How the bytes travel.
  enum class Form : std::uint8_t {
    in_chunk,           // Or back in Relay::answer.
    staged,             // In Relay::staging.
    staged_past_cache,  // The same, by non-temporal stores.
    shared_copy         // Each process copies as much as it can, by system call.
  };
  struct Operands {
    std::uint64_t compare_add;
    std::uint64_t swap;
    std::array<std::byte, 8> word;
  };
  struct RequesterBuffer {
    ProcessId process;
    QueueRef queue;
    std::uint64_t address;
    std::uint32_t lkey;
  };

  alignas(kCacheLine) std::atomic<std::uint32_t> stamp;  // The low bits of the chunk's number plus one. Written last.
  std::uint32_t key;
  std::uint64_t address;
  QueueRef via;
  std::uint32_t length;
  Access::Kind kind;
  Form form;
  bool is_offer;
  bool is_counted;  // More may follow before this one is performed: see Relay::counted.
  union {
    std::array<std::byte, kInlineBytes> bytes;
    Operands operands;          // Of an atomic.
    RequesterBuffer requester;  // Of a shared copy.
  };
};
static_assert(sizeof(RelayChunk) == 4 * kCacheLine);

// The part of a shared copy that neither process has begun. The requester takes pieces from its front and the owner
// from its back, so each goes on using the pages that its cache holds.
class UnclaimedBytes {
 public:
  struct alignas(8) Range {
    std::uint32_t begin;
    std::uint32_t end;

    std::uint32_t size() const { return end - begin; }
  };
  enum class Side : bool { front, back };

  void reset(std::uint32_t size) { range_.store({0, size}); }
  // Empty if nothing is left. The requester is always first, and takes half. Later pieces get smaller, so that the two
  // processes finish together.
  Range take(Side side) {
    for (Range left = range_.load();;) {
      const std::uint32_t share = left.size() / 4 * (side == Side::front ? 2 : 3) / kPage * kPage;
      const std::uint32_t size = left.size() - share < kLeastPiece ? left.size() : std::max(kLeastPiece, share);
      const std::uint32_t cut = side == Side::front ? left.begin + size : left.end - size;
      const Range front{left.begin, cut}, back{cut, left.end};
      if (size == 0 || range_.compare_exchange_weak(left, side == Side::front ? back : front))
        return side == Side::front ? front : back;
    }
  }

 private:
  static constexpr std::uint32_t kPage = 4096, kLeastPiece = 32 << 10;

  std::atomic<Range> range_;
};

// Each of the small fields has a pair of cache lines to itself, since processors fetch them in pairs.
struct Relay {
  static constexpr std::uint32_t kChunks = 256;
  static constexpr std::uint32_t kStagedChunks = 32;
  static constexpr std::uint32_t kStagedBytes = 32 << 10;
  // The low bits of `next`.
  static constexpr std::uint64_t kTaken = 1;    // The owner is performing this chunk, and may go on to later ones.
  static constexpr std::uint64_t kRefused = 2;  // The owner performs no more until the requester has withdrawn them.
  static constexpr unsigned kNumberShift = 2;

  struct Refusal {
    enum class Kind : std::uint8_t { none, revoked, unmapped, lost };

    Kind kind = Kind::none;
    os::Unmapping cause{};  // With Kind::lost.
  };

  RelayChunk& chunk(std::uint64_t number) { return chunks[number % kChunks]; }
  bool has_chunk(std::uint64_t number) {
    return chunk(number).stamp.load(std::memory_order_acquire) == static_cast<std::uint32_t>(number + 1);
  }
  std::byte* staging_of(std::uint64_t number) { return staging[number % kStagedChunks].data(); }

  std::array<RelayChunk, kChunks> chunks;
  std::array<std::array<std::byte, kStagedBytes>, kStagedChunks> staging;

  alignas(2 * kCacheLine) std::atomic<bool> is_watched;  // The owner's polls look at this relay unasked.
  // The number of the oldest chunk that is neither performed nor withdrawn. Both ends change it by compare-and-swap,
  // but the requester only to withdraw, so it stays in the owner's cache.
  alignas(2 * kCacheLine) std::atomic<std::uint64_t> next;
  Refusal refusal;  // With kRefused.
  // Duplicates the stamps of counted chunks, so that the owner can fetch those together.
  alignas(2 * kCacheLine) std::atomic<std::uint64_t> counted;
  alignas(2 * kCacheLine) UnclaimedBytes unclaimed;
  alignas(2 * kCacheLine) std::atomic<std::uint64_t> performed;  // The number of the last chunk performed, plus one.
  std::array<std::byte, RelayChunk::kInlineBytes> answer;        // What that chunk has read.
};
static_assert(sizeof(Relay) <= kRelaySpacing && offsetof(Relay, is_watched) % os::kLargestPageSize == 0);

constexpr std::uint64_t relay_offset(std::uint32_t slot) { return kRelaysOffset + slot * kRelaySpacing; }

}  // namespace verbena::shm
