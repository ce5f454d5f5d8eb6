#pragma once

#include <atomic>
#include <set>

#include "device/index_pool.hpp"
#include "os/mapping.hpp"

namespace verbena::device {

// The objects behind one of the tables, by index. All but find() need Device::lock_registries.
template <class T>
class Registry {
 public:
  // `pointers` has room for one for each index.
  Registry(os::Mapping pointers, IndexPool indexes) : pointers_(std::move(pointers)), indexes_(std::move(indexes)) {}

  std::optional<std::uint32_t> reserve() { return indexes_.take(); }
  void unreserve(std::uint32_t index) { indexes_.give_back(index); }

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
  std::atomic<T*>& slot(std::uint32_t index) const { return pointers_.as<std::atomic<T*>>()[index]; }

  os::Mapping pointers_;
  IndexPool indexes_;
  std::set<std::uint32_t> live_;
};

}  // namespace verbena::device
