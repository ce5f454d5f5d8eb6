// Allocates zeroed blocks of the process file for receive rings. Thread-safe.
#pragma once

#include <array>
#include <bit>
#include <vector>

#include "base/lock_rank.hpp"
#include "shm/process_view.hpp"

namespace verbena::device {

class QueueHeap {
 public:
  // Owns a block. The owner sees to it that no peer is still using it.
  class Block {
   public:
    Block(QueueHeap& heap, std::uint64_t offset, std::byte* data, unsigned order)
        : heap_(&heap), offset_(offset), data_(data), order_(order) {}
    Block(Block&& other) noexcept
        : heap_(std::exchange(other.heap_, nullptr)),
          offset_(other.offset_),
          data_(other.data_),
          order_(other.order_) {}
    ~Block();

    std::uint64_t offset() const { return offset_; }
    std::byte* data() const { return data_; }
    void clear() const;

   private:
    QueueHeap* heap_;
    std::uint64_t offset_;
    std::byte* data_;
    unsigned order_;  // The size is two to this power.
  };

  explicit QueueHeap(shm::ProcessView& view) : view_(view) {}

  Result<Block> allocate(std::uint64_t size);

 private:
  struct SizeClass {
    std::vector<std::uint64_t> free;  // Has room for every block made, so that freeing cannot fail.
    std::size_t made = 0;
  };

  shm::ProcessView& view_;
  Mutex<LockRank::queue_heap> mutex_;
  std::uint64_t end_ = shm::kHeapOffset;
  std::array<SizeClass, std::bit_width(shm::kSegmentSize)> classes_;
};

}  // namespace verbena::device
