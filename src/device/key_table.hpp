// The owner's side of the key records: who has which, and which windows are bound to which regions. Thread-safe.
#pragma once

#include <map>

#include <set>
#include <vector>

#include "base/lock_rank.hpp"
#include "device/index_pool.hpp"
#include "device/key_rules.hpp"
#include "device/own_process.hpp"

namespace verbena::device {

class KeyTable {
 public:
  KeyTable(const OwnProcess& process, IndexPool::Order order);

  // An lkey that is not valid yet. The object limits leave one for every region and window.
  Result<std::uint32_t> reserve();
  void unreserve(std::uint32_t key);
  shm::KeyRecord& record(std::uint32_t key) const { return records_[shm::key_index(key)]; }

  std::uint32_t bound_window(std::uint32_t lkey);  // The rkey of one that is bound to the region, or 0.
  // Each returns once no peer is using the key.
  void revoke_region(std::uint32_t lkey);
  void revoke_window(std::uint32_t rkey);

  void add_window(std::uint32_t rkey, shm::KeyRecord::Kind kind, std::uint32_t pd);
  // The bind and local invalidate work requests. They never block: while a peer uses the old key, they say "waiting".
  Verdict bind(const KeyScope& scope, const SendRequest::Bind& bind);
  Verdict invalidate(const KeyScope& scope, std::uint32_t rkey, bool resumed);

 private:
  struct Window {
    std::uint32_t identity;  // Its rkey without the program's eight bits.
    std::uint32_t region = shm::kMaxKeys;
  };

  MaybeFault check_bind(const KeyScope& scope, const SendRequest::Bind& bind) const;
  Verdict retire_key(std::uint32_t index);

  const OwnProcess& process_;
  const shm::KeyRecords& records_;
  Mutex<LockRank::key_table> mutex_;
  IndexPool indexes_;
  std::vector<std::uint16_t> generations_;

  std::map<std::uint32_t, Window> windows_;
  std::set<std::pair<std::uint32_t, std::uint32_t>> bindings_;  // (region, window), as last bound.
};

}  // namespace verbena::device
