// An offer is work that a requester leaves for an owner that is polling, since the owner reaches its own memory without
// a system call. The requester withdraws an offer that is not taken soon. There is one ring for each requesting
// process.
#pragma once

#include "shm/relay.hpp"

namespace verbena::shm {

struct Offer {
  static constexpr std::uint32_t kMostBytes = 224;

  struct Operands {
    std::uint64_t compare_add;
    std::uint64_t swap;
    std::array<std::byte, 8> word;
  };
  // The requester's end of a large copy, of which each process does as much as it can.
  struct SharedCopy {
    ProcessId requester;
    QueueRef queue;
    std::uint64_t address;
    std::uint32_t lkey;
  };

  alignas(kCacheLine) std::atomic<std::uint32_t> stamp;  // The low bits of the offer's number plus one. Written last.
  std::uint32_t key;
  std::uint64_t address;
  QueueRef via;
  std::uint32_t length;
  Access::Kind kind;
  bool is_streamed;  // More may follow before this one is performed.
  union {
    std::array<std::byte, kMostBytes> bytes;  // Of a WRITE.
    Operands operands;                        // Of an atomic.
    SharedCopy copy;
  };

  bool is_shared_copy() const { return length > kMostBytes; }
};
static_assert(sizeof(Offer) == 4 * kCacheLine);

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

// Each field has a pair of cache lines to itself, since processors fetch them in pairs.
struct OfferRing {
  static constexpr std::uint32_t kOffers = 256;
  // The low bits of `next`.
  static constexpr std::uint64_t kTaken = 1;     // The owner is performing this offer, and may go on to later ones.
  static constexpr std::uint64_t kDeclined = 2;  // The owner leaves this offer and all later ones to the requester.
  static constexpr unsigned kNumberShift = 2;

  Offer& offer(std::uint64_t number) { return offers[number % kOffers]; }
  bool has_offer(std::uint64_t number) {
    return offer(number).stamp.load(std::memory_order_acquire) == static_cast<std::uint32_t>(number + 1);
  }

  alignas(2 * kCacheLine) std::atomic<bool> is_watched;  // The owner's polls look at this ring.
  // The number of the oldest offer that is neither performed nor withdrawn. Both ends change it by compare-and-swap,
  // but the requester only to withdraw, so it stays in the owner's cache.
  alignas(2 * kCacheLine) std::atomic<std::uint64_t> next;
  // Duplicates the stamps of streamed offers, so that the owner can fetch those together.
  alignas(2 * kCacheLine) std::atomic<std::uint64_t> streamed;
  alignas(2 * kCacheLine) UnclaimedBytes unclaimed;
  alignas(2 * kCacheLine) std::atomic<std::uint64_t> performed;  // The number of the last offer performed, plus one.
  std::array<std::byte, Offer::kMostBytes> answer;               // What that offer has read.
  alignas(2 * kCacheLine) std::array<Offer, kOffers> offers;
};

constexpr std::uint64_t offer_ring_offset(std::uint32_t slot) { return relay_offset(slot) + kRelaySpacing * 3 / 4; }
static_assert(sizeof(Relay) <= kRelaySpacing * 3 / 4 && sizeof(OfferRing) <= kRelaySpacing / 4);

}  // namespace verbena::shm
