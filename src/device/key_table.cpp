#include "device/key_table.hpp"

#include "device/hazard_guard.hpp"
#include "os/random.hpp"

namespace verbena::device {
namespace {

constexpr std::uint32_t kGenerations = (1U << 13) - 1;  // Generations start at 1, so that no key is 0.
// Keys that were spread over the whole table would make each peer map all of it.
constexpr std::uint32_t kRandomSpan = 4096;
constexpr std::uint32_t kRemoteRights = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

constexpr std::uint32_t identity_of(std::uint32_t rkey) { return rkey >> 8; }

}  // namespace

KeyTable::KeyTable(const OwnProcess& process, IndexPool::Order order)
    : process_(process), records_(process.view().keys()), indexes_(shm::kMaxKeys, 256, order, kRandomSpan) {}

Result<std::uint32_t> KeyTable::reserve() {
  const std::scoped_lock lock{mutex_};
  const std::uint32_t index = indexes_.take().value();
  if (const auto mapped = records_.map(index); !mapped) {
    indexes_.give_back(index);
    return mapped.error();
  }
  if (index >= generations_.size()) generations_.resize(index + 1);
  // Any generation but the index's previous one.
  const std::uint32_t generation = (generations_[index] + os::random_bits() % (kGenerations - 1)) % kGenerations + 1;
  generations_[index] = generation;
  return (generation >> 8) << (8 + shm::kKeyIndexBits) | index << 8 | (generation & 0xff);
}

void KeyTable::unreserve(std::uint32_t key) {
  const std::scoped_lock lock{mutex_};
  indexes_.give_back(shm::key_index(key));
}

std::uint32_t KeyTable::bound_window(std::uint32_t lkey) {
  const std::scoped_lock lock{mutex_};
  const std::uint32_t region = shm::key_index(lkey);
  // A peer's SEND with invalidate unbinds a window by clearing its key, and tells nobody.
  for (auto binding = bindings_.lower_bound({region, 0}); binding != bindings_.end() && binding->first == region;) {
    if (const std::uint32_t rkey = records_[binding->second].rkey.load()) return rkey;
    binding = bindings_.erase(binding);
  }
  return 0;
}

void KeyTable::revoke_region(std::uint32_t lkey) {
  shm::KeyRecord& region = record(lkey);
  {
    const std::scoped_lock lock{mutex_};
    region.lkey.store(0);
    region.rkey.store(0);
  }
  // A window that has just been invalidated may still be in use under its own key.
  const bool had_windows = (region.access & IBV_ACCESS_MW_BIND) != 0;
  wait_for_hazards(process_, had_windows ? HazardFilter::all() : HazardFilter::to_region(shm::key_index(lkey)));
}

void KeyTable::add_window(std::uint32_t rkey, shm::KeyRecord::Kind kind, std::uint32_t pd) {
  const std::scoped_lock lock{mutex_};
  record(rkey).kind = kind;
  record(rkey).pd = pd;
  windows_[shm::key_index(rkey)] = {identity_of(rkey)};
}

void KeyTable::revoke_window(std::uint32_t rkey) {
  const std::uint32_t index = shm::key_index(rkey);
  {
    const std::scoped_lock lock{mutex_};
    record(rkey).rkey.store(0);
    bindings_.erase({windows_.at(index).region, index});
    windows_.erase(index);
  }
  wait_for_hazards(process_, HazardFilter::to_window(index));
}

MaybeFault KeyTable::check_bind(const KeyScope& scope, const SendRequest::Bind& bind) const {
  const ErrorClass& kind = faults::kBind;
  const auto found = windows_.find(shm::key_index(bind.window));
  if (found == windows_.end() || found->second.identity != identity_of(bind.window)) {
    return Fault{kind, "window {x} has been deallocated", bind.window};
  }
  const shm::KeyRecord& window = record(bind.window);
  if (window.pd != scope.pd) return Fault{kind, "window {x} belongs to another protection domain", bind.window};
  if (window.kind == shm::KeyRecord::Kind::window_type_2) {
    if (window.rkey.load() != 0)
      return Fault{kind, "type 2 window {x} is still bound; invalidate it first", bind.window};
    if (bind.length == 0) return Fault{kind, "a type 2 window cannot be bound to 0 bytes"};
  }
  if (bind.length == 0) return std::nullopt;

  const shm::KeyRecord& region = record(bind.region_lkey);
  if (bind.region_lkey == 0 || region.lkey.load() != bind.region_lkey || region.pd != scope.pd) {
    return Fault{kind, "lkey {x} is not a region of the QP's protection domain", bind.region_lkey};
  }
  if ((region.access & IBV_ACCESS_MW_BIND) == 0) return Fault{kind, "the region lacks IBV_ACCESS_MW_BIND"};
  if ((bind.access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0 &&
      (region.access & IBV_ACCESS_LOCAL_WRITE) == 0) {
    return Fault{kind, "the window would allow writing, but the region lacks IBV_ACCESS_LOCAL_WRITE"};
  }
  if (!covers(region, bind.address, bind.length)) {
    return Fault{kind,          "{} bytes at {x} are not within the region's {} bytes at {x}",
                 bind.length,   bind.address,
                 region.length, region.iova};
  }
  return std::nullopt;
}

Verdict KeyTable::retire_key(std::uint32_t index) {
  records_[index].rkey.store(0);
  if (!has_hazard(process_, HazardFilter::to_window(index))) return Verdict::done();
  return Verdict::waiting("a peer is still using the window's old key");
}

Verdict KeyTable::bind(const KeyScope& scope, const SendRequest::Bind& bind) {
  const std::scoped_lock lock{mutex_};
  const std::uint32_t index = shm::key_index(bind.window);
  if (MaybeFault fault = check_bind(scope, bind)) return *fault;
  VERBENA_UNLESS_DONE(retire_key(index));
  if (bind.length == 0) return Verdict::done();

  std::uint32_t& bound_to = windows_.at(index).region;
  bindings_.erase({bound_to, index});
  bound_to = shm::key_index(bind.region_lkey);
  bindings_.emplace(bound_to, index);

  const shm::KeyRecord& region = record(bind.region_lkey);
  shm::KeyRecord& window = record(bind.window);
  window.access = bind.access & kRemoteRights;
  window.qp_serial = scope.qp_serial;
  window.iova = (bind.access & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : bind.address;
  window.length = bind.length;
  window.address = region.address_of(bind.address);
  window.region = bind.region_lkey;
  window.rkey.store(bind.new_rkey);
  return Verdict::done();
}

Verdict KeyTable::invalidate(const KeyScope& scope, std::uint32_t rkey, bool resumed) {
  const std::scoped_lock lock{mutex_};
  if (!resumed) {
    if (MaybeFault fault = check_invalidation(faults::kBind, scope, rkey)) return *fault;
  } else if (record(rkey).rkey.load() != 0) {
    return Verdict::done();  // It has been bound again, so the old key's users have left.
  }
  return retire_key(shm::key_index(rkey));
}

}  // namespace verbena::device
