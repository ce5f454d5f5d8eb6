// One of a limited number of rights, held for as long as the object lasts. Thread-safe.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace verbena {

class Permit {
 public:
  using Count = std::atomic<std::uint64_t>;  // Of those that are held. It must outlive them.

  // False if `most` are held already.
  static Permit take(Count& count, std::uint64_t most) {
    Permit permit;
    permit.count_.reset(&count);
    return ++count <= most ? std::move(permit) : Permit{};
  }

  explicit operator bool() const { return count_ != nullptr; }

 private:
  struct GiveBack {
    void operator()(Count* count) const { --*count; }
  };
  std::unique_ptr<Count, GiveBack> count_;
};

}  // namespace verbena
