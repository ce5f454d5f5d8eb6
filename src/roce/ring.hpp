// A ring buffer that allocates only when it is made. The caller keeps within its capacity.
#pragma once

#include <bit>
#include <memory>

namespace verbena::roce {

template <class T>
class Ring {
 public:
  explicit Ring(std::size_t capacity)
      : mask_(std::bit_ceil(capacity) - 1),
        slots_(std::make_unique_for_overwrite<T[]>(mask_ + 1)) {}  // NOLINT(*-c-arrays)

  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  const T& operator[](std::size_t index) const { return slots_[(first_ + index) & mask_]; }
  const T& front() const { return (*this)[0]; }
  const T& back() const { return (*this)[size_ - 1]; }

  void push_back(const T& value) { slots_[(first_ + size_++) & mask_] = value; }
  // Restarting at slot 0 when empty leaves most pages of a deep queue untouched.
  void pop_front() { first_ = --size_ == 0 ? 0 : first_ + 1; }
  void clear() { first_ = size_ = 0; }

 private:
  std::size_t mask_;
  std::unique_ptr<T[]> slots_;  // NOLINT(*-c-arrays)
  std::size_t first_ = 0;
  std::size_t size_ = 0;
};

}  // namespace verbena::roce
