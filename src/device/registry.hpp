// The objects behind one table of records, by index. All but find() need the QueueRegistry's lock.
#pragma once

#include <atomic>
#include <set>
#include <vector>

#include "device/index_pool.hpp"
#include "shm/tables.hpp"

namespace verbena::device {

template <class T>
class Registry {
 public:
  // `pointers` is zeroed memory with room for one pointer for each index.
  Registry(void* pointers, IndexPool indexes)
      : pointers_(static_cast<std::atomic<T*>*>(pointers)),
        is_reserved_(indexes.capacity()),
        indexes_(std::move(indexes)) {}

  // Takes a free index and maps its record. `full` is the error if there is none.
  Result<std::uint32_t> reserve(const auto& records, const Error& full) {
    const auto index = indexes_.take();
    if (!index) return full;
    const auto record = records.map(*index);
    if (!record) return indexes_.give_back(*index), record.error();
    is_reserved_[*index] = true;
    return *index;
  }
  void unreserve(std::uint32_t index) {
    is_reserved_[index] = false;
    indexes_.give_back(index);
  }

  // The run of unreserved indexes around the free `index`, up to `reach` on each side.
  shm::IndexRange free_around(std::uint32_t index, std::uint32_t reach) const {
    shm::IndexRange run{index, index + 1};
    while (run.first > 0 && index - run.first < reach && !is_reserved_[run.first - 1]) --run.first;
    while (run.end < is_reserved_.size() && run.end - index <= reach && !is_reserved_[run.end]) ++run.end;
    return run;
  }

  void insert(std::uint32_t index, T& object) {
    live_.insert(index);
    slot(index).store(&object);
  }
  void erase(std::uint32_t index) {
    slot(index).store(nullptr);
    live_.erase(index);
  }

  T* find(std::uint32_t index) const { return slot(index).load(std::memory_order_acquire); }
  void for_each(auto&& visit) const {
    for (const std::uint32_t index : live_) visit(*find(index));
  }

 private:
  std::atomic<T*>& slot(std::uint32_t index) const { return pointers_[index]; }

  std::atomic<T*>* pointers_;
  std::vector<bool> is_reserved_;
  IndexPool indexes_;
  std::set<std::uint32_t> live_;
};

}  // namespace verbena::device
