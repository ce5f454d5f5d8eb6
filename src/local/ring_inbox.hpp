// The owner's end of all completion rings into one CQ. It reads only those whose bit is set in the CQ's `active_rings`:
// a sender sets it under its hazard guard, and a ring that has been idle for many polls loses it.
#pragma once

#include <vector>

#include "device/own_process.hpp"
#include "device/transport.hpp"
#include "shm/completion_ring.hpp"

namespace verbena::local {

// Frees the rings that a dead sender has claimed but that no CQ knows of. Needs the QueueRegistry's lock.
void release_unpublished_rings(const shm::ProcessView& view, shm::LocalTables& tables, shm::ProcessId sender);

class RingInbox final : public device::Inbox {
 public:
  RingInbox(const device::OwnProcess& self, shm::LocalTables& tables, std::uint32_t cq)
      : new_rings_(self.view().cqs()[cq].inbox),
        active_rings_(self.view().cqs()[cq].active_rings),
        self_(self),
        view_(self.view()),
        tables_(tables) {}
  ~RingInbox() override;

  void drain(device::CompletionQueue& cq) override;
  void forget(shm::ProcessId sender) override;

 private:
  struct Reader {
    shm::CompletionRing* ring;
    std::uint32_t consumed;
    std::uint32_t data_consumed;
    std::uint32_t index;
    std::uint32_t counted_polls;  // For how many more empty polls it reads `entries_produced`, not the stamps.
    std::uint32_t consumed_at_review;
    shm::Route route;
  };

  void adopt_new_rings();
  std::span<Reader> active_readers() { return {readers_.data(), active_count_}; }
  [[gnu::noinline]] void sort_readers();
  [[gnu::noinline]] void retire_idle_rings();
  static bool catch_up(Reader& reader, device::CompletionQueue& cq);
  static void follow(Reader& reader, device::CompletionQueue& cq);
  static void consume(Reader& reader, device::CompletionQueue& cq);
  [[gnu::noinline]] static void consume_replacement(Reader& reader, device::CompletionQueue& cq);

  std::atomic<std::uint32_t>& new_rings_;
  std::atomic<std::uint64_t>& active_rings_;
  std::uint64_t sorted_for_ = 0;  // The value of `active_rings_` that `readers_` was sorted for, active ones first.
  std::uint32_t active_count_ = 0;
  std::uint32_t drains_since_review_ = 0;
  std::uint32_t unadopted_ = 0;  // The rest of a stack of new rings, if there was no memory to adopt them all.
  std::vector<Reader> readers_;
  const device::OwnProcess& self_;
  shm::ProcessView& view_;
  shm::LocalTables& tables_;
};

}  // namespace verbena::local
