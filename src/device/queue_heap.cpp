#include "device/queue_heap.hpp"

#include <algorithm>
#include <cstring>

namespace verbena::device {

Result<QueueHeap::Block> QueueHeap::allocate(std::uint64_t size) {
  size = std::bit_ceil(std::max<std::uint64_t>(size, kCacheLine));
  const auto order = static_cast<unsigned>(std::countr_zero(size));
  const std::scoped_lock lock{mutex_};
  SizeClass& blocks = classes_.at(order);
  if (blocks.free.empty()) {
    const std::uint64_t offset = (end_ + size - 1) / size * size;  // Aligned, so it lies in one window.
    if (offset + size > shm::kWireOffset) {
      return Error{ENOMEM, "the process's receive queues take up all {} GiB",
                   (shm::kWireOffset - shm::kHeapOffset) >> 30};
    }
    blocks.free.reserve(std::bit_ceil(++blocks.made));
    blocks.free.push_back(offset);
    end_ = offset + size;
  }
  const std::uint64_t offset = blocks.free.back();
  VERBENA_TRY_LET(data, view_.map(offset, size));
  blocks.free.pop_back();
  return Block{*this, offset, data, order};
}

QueueHeap::Block::~Block() {
  if (heap_ == nullptr) return;
  clear();
  const std::scoped_lock lock{heap_->mutex_};
  heap_->classes_[order_].free.push_back(offset_);
}

void QueueHeap::Block::clear() const {
  const std::uint64_t size = std::uint64_t{1} << order_;
  if (size >= os::page_size()) {
    heap_->view_.discard(offset_, size);
  } else {
    std::memset(data_, 0, size);
  }
}

}  // namespace verbena::device
