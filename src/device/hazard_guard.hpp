// Hazard guards: how an owner revokes a key or a queue that other processes use without asking it. An accessor
// publishes what it will use in a hazard slot, and only then checks that it is valid. The owner marks it invalid, and
// only then reads the hazard slots.
#pragma once

#include "base/immovable.hpp"
#include "device/own_process.hpp"
#include "os/biased_lock.hpp"

namespace verbena::device {

// The key that a guard names is a record's index, or one of these.
inline constexpr std::uint32_t kNoKey = shm::kMaxKeys;
inline constexpr std::uint32_t kAnyLkey = shm::kMaxKeys + 1;

// Registers this process as an accessor of the process that `host` belongs to.
shm::AccessorRecord& register_accessor(shm::Tables& host, std::uint32_t slot, const shm::Presence& self,
                                       const os::NotifierAddress& service_notifier);
bool holds_any_guard(const shm::AccessorRecord& accessor);
// Forgets an accessor that can touch nothing any more, and so ends the waits for it.
void unregister_accessor(shm::Tables& host, shm::ProcessId accessor);

// While it lasts, whatever it names and has found valid stays valid. Keep it short: owners wait for it.
class HazardGuard : Immovable {
 public:
  HazardGuard(shm::AccessorRecord& accessor, shm::QueueId queue, std::uint32_t key) {
    // Thread tokens are at least a page apart.
    const std::size_t first = (os::this_thread_token() * 0x9e37'79b9'7f4a'7c15) >> 61;
    slot_ = &accessor.hazards[first].value;
    if (!try_enter(queue, key)) [[unlikely]]
      enter_any(accessor, queue, key);
  }
  ~HazardGuard() { slot_->store(idle_, std::memory_order_release); }

  // A hazard slot, from the lowest bit: in use, the queue, the key, and a count that tells one guard from the next.
  static constexpr std::uint64_t kInUse = 1;
  static constexpr unsigned kQueueShift = 1, kKeyShift = 16, kCountShift = 36;

 private:
  bool try_enter(shm::QueueId queue, std::uint32_t key) {
    std::uint64_t seen = slot_->load(std::memory_order_relaxed);
    idle_ = seen + (std::uint64_t{1} << kCountShift);
    const std::uint64_t in_use = idle_ | std::uint64_t{key} << kKeyShift | queue.value << kQueueShift | kInUse;
    return (seen & kInUse) == 0 && slot_->compare_exchange_strong(seen, in_use);
  }
  [[gnu::noinline]] void enter_any(shm::AccessorRecord& accessor, shm::QueueId queue, std::uint32_t key);

  std::atomic<std::uint64_t>* slot_;
  std::uint64_t idle_ = 0;
};

// Selects the guards that a revocation has to wait for.
class HazardFilter {
 public:
  static HazardFilter to_queue(shm::QueueId queue) { return {Kind::queue, queue.value}; }
  static HazardFilter to_window(std::uint32_t index) { return {Kind::window, index}; }
  static HazardFilter to_region(std::uint32_t index) { return {Kind::region, index}; }
  static HazardFilter all() { return {Kind::all, 0}; }

  bool matches(std::uint64_t hazard) const;

 private:
  enum class Kind : std::uint8_t { queue, window, region, all };
  HazardFilter(Kind kind, std::uint32_t value) : kind_(kind), value_(value) {}

  Kind kind_;
  std::uint32_t value_;
};

// Whether a live process holds such a guard. Never blocks.
bool has_hazard(const OwnProcess& self, HazardFilter filter);

// Waits for the guards that are held now. There is no time-out, for that would let a stopped peer corrupt memory later.
void wait_for_hazards(const OwnProcess& self, shm::Tables& tables, HazardFilter filter);
inline void wait_for_hazards(const OwnProcess& self, HazardFilter filter) {
  wait_for_hazards(self, self.tables(), filter);
}

}  // namespace verbena::device
