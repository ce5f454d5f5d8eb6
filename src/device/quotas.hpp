// How many objects, and how much registered memory, the process has, counted against the device's limits. Thread-safe.
#pragma once

#include <array>
#include <atomic>

#include "config/limits.hpp"
#include "device/object.hpp"

namespace verbena::device {

class Quotas {
 public:
  explicit Quotas(const config::Limits& limits) : limits_(limits) {}

  std::uint32_t next_serial();  // Never 0.
  Status count(ObjectKind kind);
  void uncount(ObjectKind kind);
  // Counts memory that an adapter would pin: `to` bytes in place of the `from` counted for the same region before.
  Status relock_memory(std::uint64_t from, std::uint64_t to);

 private:
  const config::Limits& limits_;
  std::atomic<std::uint32_t> last_serial_{0};
  std::atomic<std::uint64_t> locked_memory_{0};
  std::array<std::atomic<std::uint32_t>, kObjectKinds> object_counts_{};
};

}  // namespace verbena::device
