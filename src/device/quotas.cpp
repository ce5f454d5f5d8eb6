#include "device/quotas.hpp"

namespace verbena::device {
namespace {

// The name and value of the attribute that limits a kind of object.
std::pair<const char*, std::uint64_t> limit_of(ObjectKind kind, const config::Limits& limits) {
  switch (kind) {
    case ObjectKind::queue_pair: return {"max_qp", limits.max_qp};
    case ObjectKind::memory_window: return {"max_mw", limits.max_mw};
    case ObjectKind::memory_region: return {"max_mr", limits.max_mr};
    case ObjectKind::address_handle: return {"max_ah", limits.max_ah};
    case ObjectKind::shared_receive_queue: return {"max_srq", limits.max_srq};
    case ObjectKind::completion_queue: return {"max_cq", limits.max_cq};
    case ObjectKind::protection_domain: return {"max_pd", limits.max_pd};
    default: return {"", config::Limits::kNone};
  }
}

}  // namespace

std::uint32_t Quotas::next_serial() {
  const std::uint32_t serial = ++last_serial_;
  return serial != 0 ? serial : ++last_serial_;
}

Status Quotas::count(ObjectKind kind) {
  const auto [attribute, limit] = limit_of(kind, limits_);
  if (++object_counts_[static_cast<std::size_t>(kind)] <= limit) return {};
  uncount(kind);
  if (limit == 0) return Error{EOPNOTSUPP, "the device has no {}s: its {} is 0", name_of(kind), attribute};
  return Error{ENOMEM, "the process already has {} = {} {}s", attribute, limit, name_of(kind)};
}

void Quotas::uncount(ObjectKind kind) { --object_counts_[static_cast<std::size_t>(kind)]; }

Status Quotas::relock_memory(std::uint64_t from, std::uint64_t to) {
  for (std::uint64_t locked = locked_memory_.load();;) {
    if (to > from && to - from > limits_.locked_memory - locked) {
      return Error{ENOMEM,
                   "it would lock {} bytes beside {} already locked, but the limit on locked memory is {}; on an "
                   "adapter, raise `ulimit -l`",
                   to, locked - from, limits_.locked_memory};
    }
    if (locked_memory_.compare_exchange_weak(locked, locked - from + to)) return {};
  }
}

}  // namespace verbena::device
