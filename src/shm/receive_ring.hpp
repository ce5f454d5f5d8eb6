// Receive requests in shared memory, as the owner writes them and requesters take them.
#pragma once

#include <span>

#include "shm/process_view.hpp"

namespace verbena::shm {

// Followed by its scatter list.
struct ReceiveRequest {
  std::atomic<std::uint32_t> stamp;  // Written last. What it holds depends on the ring.
  std::atomic<std::uint32_t> sge_count;
  std::uint64_t wr_id;

  ibv_sge* sges() { return reinterpret_cast<ibv_sge*>(this + 1); }
  std::span<const ibv_sge> scatter_list() const {
    return {reinterpret_cast<const ibv_sge*>(this + 1), sge_count.load(std::memory_order_relaxed)};
  }
  void fill(const ibv_recv_wr& wr) {
    wr_id = wr.wr_id;
    sge_count.store(wr.num_sge, std::memory_order_relaxed);
    for (int i = 0; i < wr.num_sge; ++i) sges()[i] = {wr.sg_list[i].addr, wr.sg_list[i].length, wr.sg_list[i].lkey};
  }

  static constexpr std::uint32_t size(std::uint32_t max_sge) {
    return sizeof(ReceiveRequest) + max_sge * sizeof(ibv_sge);
  }
  // Whole cache lines, so that posting one request does not take its neighbour from a requester's cache.
  static constexpr std::uint32_t stride(std::uint32_t max_sge) {
    return (size(max_sge) + kCacheLine - 1) / kCacheLine * kCacheLine;
  }
};

// A QP's own ring. Requests are numbered from 0 and taken in order; the stamp of number n is n + 1.
class ReceiveRing {
 public:
  ReceiveRing() = default;
  ReceiveRing(std::byte* base, const RingPlace& place) : base_(base), mask_(place.slots - 1), stride_(place.stride) {}

  ReceiveRequest& at(std::uint32_t number) const {
    return *reinterpret_cast<ReceiveRequest*>(base_ + std::size_t{number & mask_} * stride_);
  }
  const ReceiveRequest* posted(std::uint32_t number) const {
    const ReceiveRequest& request = at(number);
    return request.stamp.load(std::memory_order_acquire) == number + 1 ? &request : nullptr;
  }

 private:
  std::byte* base_ = nullptr;
  std::uint32_t mask_ = 0;
  std::uint32_t stride_ = 0;
};

// An SRQ's requests finish in any order, so they lie in a pool, and a ring of cells gives the order of posting. A
// requester claims one with a single compare-and-swap that records its id: wherever it dies, the owner can tell what
// it held. There is room for the largest SRQ from the start, since pages that are never touched cost nothing.
class SrqRing {
 public:
  static constexpr std::uint32_t kCancelled = 2;
  static constexpr std::uint32_t posted_stamp(std::uint32_t number) { return number << 1 | 1; }
  static constexpr std::uint32_t claimed_stamp(ProcessId claimant) {
    return static_cast<std::uint32_t>(claimant.value % (1U << 30) + 2) << 1;
  }

  struct alignas(8) Cell {
    std::uint32_t number;  // The request's number plus one.
    std::uint32_t index;   // The request's place in the pool.
  };
  struct Header {
    std::array<std::atomic<Cell>, kMaxSrqWr> cells;
    std::array<std::atomic<std::uint32_t>, kMaxSrqWr> claimed_for;  // The QP's number, once the claimant stores it.
  };
  static constexpr std::uint64_t size(std::uint32_t stride) { return sizeof(Header) + kMaxSrqWr * stride; }

  SrqRing() = default;
  SrqRing(const ProcessView& owner, std::uint32_t srq, std::byte* base)
      : owner_(&owner), srq_(srq), record_(&owner.srqs()[srq]), base_(base), stride_(record_->ring.stride) {}

  Header& header() const { return *reinterpret_cast<Header*>(base_); }
  ReceiveRequest& at(std::uint32_t index) const {
    return *reinterpret_cast<ReceiveRequest*>(base_ + sizeof(Header) + std::size_t{index} * stride_);
  }

  // The index of the oldest request, now held by `claimant`. Empty if none is posted.
  [[gnu::noinline]] std::optional<std::uint32_t> claim(ProcessId claimant, std::uint32_t qp_number) const;
  // Fetches what the next claim will change, so that it does not have to wait for the owner's core.
  void prefetch_next() const;
  // Hands a claimed request back to the owner, who flushes it.
  void cancel(std::uint32_t index, ProcessId claimant) const;

 private:
  void check_limit() const;

  const ProcessView* owner_ = nullptr;
  std::uint32_t srq_ = 0;
  SrqRecord* record_ = nullptr;
  std::byte* base_ = nullptr;
  std::uint32_t stride_ = 0;
};

}  // namespace verbena::shm
