// The processes of the fabric, this one included, and the means of reaching their queues and memory. Thread-safe.
#pragma once

#include <map>

#include "base/lock_rank.hpp"
#include "device/hazard_guard.hpp"
#include "device/own_process.hpp"
#include "device/transport.hpp"
#include "local/free_slot_cache.hpp"
#include "local/private_memory.hpp"
#include "local/relay_client.hpp"
#include "local/ring_writer.hpp"

namespace verbena::local {

using device::Fault, device::MaybeFault, device::Operation, device::SendRequest, device::Verdict;
namespace faults = device::faults;

// What the peers of a process draw on together.
struct PeerCommons {
  const device::OwnProcess& self;
  os::MemoryFiles& memory_files;
  Permit::Count stagers{0};
};

class Peer {
 public:
  static Result<std::shared_ptr<Peer>> open(PeerCommons& commons, std::shared_ptr<shm::ProcessView> view);
  Peer(PeerCommons& commons, std::shared_ptr<shm::ProcessView> view, shm::LocalTables& local_tables,
       os::Mapping extent_views);

  const std::shared_ptr<shm::ProcessView>& shared_view() const { return view_; }
  shm::ProcessView& view() const { return *view_; }
  shm::Tables& tables() const { return tables_; }
  const shm::Presence& presence() const { return presence_; }
  shm::AccessorRecord& accessor() const { return accessor_; }
  bool is_self() const { return is_self_; }

  PrivateMemory& private_memory() { return private_memory_; }
  RelayClient& relay() { return relay_; }
  // Call the rest only under a hazard guard.
  Result<std::shared_ptr<RingWriter>> ring_to(std::uint32_t cq);
  // Null unless the CQ's channel is a pipe, and this process can hold its other end.
  std::shared_ptr<const ChannelPipe> pipe_to(std::uint32_t cq);

  // Where this process has the start of `buffer` mapped, or null. Shortens `length` to the part for which that answer
  // holds.
  std::byte* find_mapping(const device::Buffer& buffer, std::uint32_t& length) {
    if (is_self_) return buffer.data();
    if (buffer.record->has_lost_pages()) [[unlikely]]
      return nullptr;
    for (const std::uint16_t number : buffer.record->placement) {
      if (number == 0) break;
      const shm::ExtentRecord& extent = local_tables_.extents[number - 1];
      const std::uint64_t offset = buffer.address - extent.address;
      if (offset < extent.length) {
        length = std::min<std::uint64_t>(length, extent.length - offset);
        const ExtentView& view = extent_views_.as<ExtentView>()[number - 1];
        if (view.id.load(std::memory_order_acquire) != extent.id.load(std::memory_order_relaxed)) [[unlikely]] {
          map_extent(number - 1);
        }
        return view.base == nullptr ? nullptr : view.base + offset;
      }
      if (extent.address > buffer.address) length = std::min<std::uint64_t>(length, -offset);
    }
    return nullptr;
  }

  std::byte* find_whole_mapping(const shm::KeyRecord& record, std::uint64_t address, std::uint32_t length) {
    std::uint32_t mapped = length;
    std::byte* memory = find_mapping({address, length, 0, &record}, mapped);
    return mapped == length ? memory : nullptr;
  }

 private:
  // An extent lives as long as any key that lists it, so a view is replaced only when no thread can be using it.
  struct ExtentView {
    std::atomic<std::uint64_t> id;
    std::byte* base;  // Null if it could not be mapped.
  };

  Result<std::shared_ptr<RingWriter>> open_ring_to(std::uint32_t cq);
  [[gnu::noinline]] void map_extent(std::uint32_t index);
  Result<os::Mapping> map_file_of(const shm::ExtentRecord& extent) const;

  bool is_self_;
  shm::Tables& tables_;
  const shm::Presence& presence_;
  shm::AccessorRecord& accessor_;
  shm::LocalTables& local_tables_;
  os::Mapping extent_views_;
  const device::OwnProcess& self_;
  std::shared_ptr<shm::ProcessView> view_;
  PrivateMemory private_memory_;
  RelayClient relay_;

  Mutex<LockRank::peer> mutex_;
  std::map<std::uint32_t, os::Mapping> extent_mappings_;
  std::map<std::uint32_t, std::shared_ptr<RingWriter>> rings_;
  std::map<std::uint64_t, std::weak_ptr<const ChannelPipe>> pipes_;  // By name.
};

// The peers that this process has met and that are not known to be dead.
class Peers {
 public:
  Peers(const device::OwnProcess& self, os::MemoryFiles& memory_files)
      : self_(self), commons_{self, memory_files}, free_slots_(self.session().rendezvous(), self.slot()) {}

  const device::OwnProcess& self() const { return self_; }

  // ESRCH if nobody holds the slot, and EAGAIN if its holder cannot be reached for now.
  Result<std::shared_ptr<Peer>> find(std::uint32_t slot);
  static bool is_absence(const Error& error) { return error.code() == ESRCH || error.code() == EAGAIN; }
  void forget(shm::ProcessId process);

 private:
  Result<std::shared_ptr<Peer>> find_or_open(std::uint32_t slot);

  const device::OwnProcess& self_;
  PeerCommons commons_;
  Mutex<LockRank::peers> mutex_;
  std::map<std::uint32_t, std::shared_ptr<Peer>> by_slot_;
  FreeSlotCache free_slots_;
};

}  // namespace verbena::local
