#include "device/memory_region.hpp"

#include "device/context.hpp"

namespace verbena::device {
namespace {

constexpr std::uint32_t kKnownAccess = (IBV_ACCESS_HUGETLB << 1) - 1;
constexpr std::uint32_t kWriting =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND;

constexpr std::uint32_t kFlushAccess = 3U << 8;  // IBV_ACCESS_FLUSH_GLOBAL and _PERSISTENT, since rdma-core 45.

Status check_device_allows(const MemoryRegion::Registration& asked, const config::Limits& limits) {
  if ((asked.access & kFlushAccess) != 0) return Error{EOPNOTSUPP, "the device has no FLUSH operation"};
  const bool is_on_demand = (asked.access & IBV_ACCESS_ON_DEMAND) != 0;
  if (is_on_demand && (limits.odp.general & IBV_ODP_SUPPORT) == 0)
    return Error{EOPNOTSUPP, "the device has no on-demand paging"};
  if (is_on_demand && asked.length == SIZE_MAX) {
    if ((limits.odp.general & IBV_ODP_SUPPORT_IMPLICIT) != 0) return {};
    return Error{EINVAL, "the device cannot register the whole address space on demand"}.as_answer();
  }
  if (asked.length <= limits.max_mr_size) return {};
  return Error{EINVAL, "{} bytes exceed the device's max_mr_size of {}", asked.length, limits.max_mr_size};
}

Status check_registration(const MemoryRegion::Registration& asked, const config::Limits& limits) {
  if ((asked.access & ~(kKnownAccess | kFlushAccess | IBV_ACCESS_OPTIONAL_RANGE)) != 0) {
    return Error{EINVAL, "access {x} has unknown bits", asked.access};
  }
  if ((asked.access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0 &&
      (asked.access & IBV_ACCESS_LOCAL_WRITE) == 0) {
    return Error{EINVAL, "remote write or atomic access needs IBV_ACCESS_LOCAL_WRITE too"};
  }
  if (asked.length == 0) return Error{EINVAL, "the length is 0"};
  if (asked.address + asked.length < asked.address || asked.iova + (asked.length - 1) < asked.iova) {
    return Error{EINVAL, "{} bytes at {x} pass the end of the address space", asked.length, asked.address};
  }
  if ((asked.address - asked.iova) % os::page_size() != 0) {
    return Error{EINVAL, "iova {x} and address {x} have different offsets in their pages", asked.iova, asked.address};
  }
  return check_device_allows(asked, limits);
}

// Finds the errors that pinning the pages would find, without touching them.
Status check_areas(os::AddressRange range, std::span<const os::MappedArea> areas, bool for_writing,
                   os::FileId own_file) {
  std::uint64_t checked = range.begin;
  for (const os::MappedArea& area : areas) {
    if (area.range.begin > checked) break;
    if ((area.protection & (for_writing ? os::kMayWrite : os::kMayRead)) == 0) {
      return Error{EFAULT, "the memory at {x} is not {}", checked,
                   for_writing ? "writable, as the access flags need" : "readable"};
    }
    checked = std::min(area.range.end, range.end);
    if (area.file.inode != 0 && area.file != own_file && !os::fault_in(checked - 1, 1, false)) {
      return Error{EFAULT, "the memory at {x} lies past the end of its file, or is a device's", checked - 1};
    }
  }
  if (checked < range.end) return Error{EFAULT, "nothing is mapped at {x}", checked};
  return {};
}

}  // namespace

MemoryRegion::MemoryRegion(Context& owner) : ibv_mr{owner.handle()}, Object(owner, ObjectKind::memory_region) {}

MemoryRegion::~MemoryRegion() { std::ignore = device().quotas().relock_memory(locked_, 0); }

Status MemoryRegion::count_locked_memory(const Registration& registration) {
  const bool is_pinned = (registration.access & IBV_ACCESS_ON_DEMAND) == 0;
  const std::uint64_t bytes =
      is_pinned ? os::page_ceiling(registration.address + registration.length) - os::page_floor(registration.address)
                : 0;
  VERBENA_TRY(device().quotas().relock_memory(locked_, bytes));
  locked_ = bytes;
  return {};
}

void MemoryRegion::warn_of_what_adapters_refuse(const Registration& registration) const {
  if ((registration.access & IBV_ACCESS_ZERO_BASED) != 0 && registration.iova != 0) {
    warn_of_adapters("zero-based", "using a zero-based region",
                     Error{0, "a ConnectX ignores IBV_ACCESS_ZERO_BASED; use ibv_reg_mr_iova with an iova of 0"});
  }
  if ((registration.access & kWriting) == 0 || (registration.access & IBV_ACCESS_ON_DEMAND) != 0) return;
  const auto areas = device().memory().map().areas({registration.address, registration.address + registration.length});
  for (const os::MappedArea& area : areas.value_or(std::vector<os::MappedArea>{})) {
    if (!area.shared || !os::is_written_back(area.file)) continue;
    return warn_of_adapters("file-mapping", "registering a shared mapping of a file on disk",
                            Error{0,
                                  "Linux gives EFAULT rather than pin pages of {} for writing; use a memfd or "
                                  "tmpfs, or IBV_ACCESS_ON_DEMAND",
                                  std::string_view{area.name}});
  }
}

Status MemoryRegion::open(const Registration& registration) {
  VERBENA_TRY(check_registration(registration, device().limits()));
  VERBENA_TRY_LET(pages, hold_pages(registration));
  VERBENA_TRY(count_locked_memory(registration));
  VERBENA_TRY_SET(key_, device().keys().reserve());
  handle = serial();
  lkey = key_;
  set_known_as(lkey);
  rkey = key_ | shm::kRemoteKeyBit;
  publish(registration, std::move(pages));
  return {};
}

Result<MemoryRegion::Pages> MemoryRegion::hold_pages(const Registration& registration) const {
  const bool is_on_demand = (registration.access & IBV_ACCESS_ON_DEMAND) != 0;
  const os::AddressRange range{registration.address, registration.address + registration.length};
  const bool for_writing = (registration.access & kWriting) != 0;
  std::vector<os::MappedArea> areas;
  if (!is_on_demand) {
    if (auto found = device().memory().map().areas(range)) {
      areas = std::move(*found);
      VERBENA_TRY(check_areas(range, areas, for_writing, device().process().view().file_id()));
    } else if (!os::is_mapped(range.begin, range.size())) {
      return Error{EFAULT, "not all of the {} bytes at {x} are mapped", range.size(), range.begin};
    }
  }
  const bool peers_may_touch = for_writing || (registration.access & IBV_ACCESS_REMOTE_READ) != 0;
  Pages pages{peers_may_touch && device().sharing() != nullptr ? device().sharing()->share(range, areas) : nullptr};
  PageWatch* watch = device().memory().watch();
  if (is_on_demand || watch == nullptr) return pages;
  if (pages.shared_mapping && pages.shared_mapping->has_moved_pages())
    areas = device().memory().map().areas(range).value_or(areas);
  pages.watch = watch->add(os::pages_touching(range), os::kMayRead | (for_writing ? os::kMayWrite : 0), areas);
  return pages;
}

void MemoryRegion::release_pages() {
  pages_.watch.reset();
  pages_.shared_mapping.reset();
}

void MemoryRegion::publish(const Registration& registration, Pages pages) {
  registration_ = registration;
  release_pages();
  pages_ = std::move(pages);
  domain_.reset(registration.pd);
  pd = registration.pd;
  addr = reinterpret_cast<void*>(registration.address);
  length = registration.length;
  // For memory checkers, as programs send partly filled buffers. An on-demand region may span the address space.
  if ((registration.access & IBV_ACCESS_ON_DEMAND) == 0) mark_defined(addr, length);

  shm::KeyRecord& record = device().keys().record(key_);
  record.kind = shm::KeyRecord::Kind::region;
  record.pd = domain_->number();
  record.access = registration.access;
  record.iova = (registration.access & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : registration.iova;
  record.length = registration.length;
  record.address = registration.address;
  record.placement = pages_.shared_mapping ? pages_.shared_mapping->placement() : shm::Placement{};
  record.page_changes.store(0);
  if (pages_.watch) device().memory().watch()->publish_in(record, *pages_.watch);
  record.lkey.store(key_);
  record.rkey.store(key_ | shm::kRemoteKeyBit);
  if (watcher() == nullptr) return;
  watcher()->on_registered(*this);
  warn_of_what_adapters_refuse(registration);
}

Status MemoryRegion::check_unused() const {
  const std::uint32_t window = device().keys().bound_window(key_);
  if (window == 0) return {};
  return Error{EBUSY, "the window with rkey {x} is still bound to the region; invalidate or deallocate it first",
               window};
}

void MemoryRegion::revoke() {
  // Drain before revoking, as datagrams are checked against the key on delivery, and again for what passed meanwhile.
  const bool may_have_received = (registration_.access & IBV_ACCESS_LOCAL_WRITE) != 0;
  if (may_have_received) device().queues().drain_arrivals();
  device().keys().revoke_region(key_);
  if (may_have_received) device().queues().drain_arrivals();
  if (watcher() != nullptr) watcher()->on_revoked(*this);
}

void MemoryRegion::shut_down() {
  revoke();
  release_pages();
  device().keys().unreserve(key_);
}

Status MemoryRegion::reregister(const Registration& registration, bool has_new_address) {
  VERBENA_TRY(check_belongs(owner(), registration.pd, "pd"));
  VERBENA_TRY(check_unused());
  VERBENA_TRY(check_registration(registration, device().limits()));
  // Taking the pages afresh would give the old key whatever is mapped there now.
  const bool keeps_pages = !has_new_address && (registration.access & IBV_ACCESS_ON_DEMAND) == 0 &&
                           device().keys().record(key_).has_unmapped_pages();
  if (keeps_pages && (registration.access & kWriting) != 0 && (registration_.access & kWriting) == 0)
    return Error{EFAULT, "the region cannot become writable, because some of its memory has been unmapped"};
  VERBENA_TRY_LET(pages, keeps_pages ? Pages{} : hold_pages(registration));
  VERBENA_TRY(count_locked_memory(registration));
  revoke();
  publish(registration, std::move(keeps_pages ? pages_ : pages));
  return {};
}

MemoryWindow::MemoryWindow(Context& owner) : ibv_mw{owner.handle()}, Object(owner, ObjectKind::memory_window) {}

Status MemoryWindow::open(ProtectionDomain& domain, std::uint32_t type_number) {
  if (type_number != IBV_MW_TYPE_1 && type_number != IBV_MW_TYPE_2)
    return Error{EINVAL, "there is no window type {}", type_number};
  if (!device().limits().has(type_number == IBV_MW_TYPE_1 ? IBV_DEVICE_MEM_WINDOW : IBV_DEVICE_MEM_WINDOW_TYPE_2B))
    return Error{EOPNOTSUPP, "the device's device_cap_flags show no windows of type {}", type_number};
  VERBENA_TRY_LET(key, device().keys().reserve());
  key_ = key | shm::kRemoteKeyBit;
  const auto kind =
      type_number == IBV_MW_TYPE_1 ? shm::KeyRecord::Kind::window_type_1 : shm::KeyRecord::Kind::window_type_2;
  device().keys().add_window(key_, kind, domain.number());
  domain_.reset(&domain);
  pd = &domain;
  rkey = key_;
  set_known_as(key_);
  handle = serial();
  type = static_cast<ibv_mw_type>(type_number);
  return {};
}

void MemoryWindow::shut_down() {
  device().keys().revoke_window(key_);
  device().keys().unreserve(key_);
}

Status prefetch(ProtectionDomain& pd, std::uint32_t advice, std::uint32_t flags, std::span<const ibv_sge> ranges) {
  if (advice > IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT) return Error{EOPNOTSUPP, "there is no advice {}", advice};
  if ((flags & ~std::uint32_t{IBV_ADVISE_MR_FLAG_FLUSH}) != 0) return Error{EINVAL, "flags {x} are unknown", flags};
  const bool for_writing = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
  for (const ibv_sge& range : ranges) {
    const shm::KeyRecord& record = pd.device().keys().record(range.lkey);
    if (range.lkey == 0 || record.lkey.load() != range.lkey || !record.is_on_demand())
      return Error{ENOENT, "lkey {x} is not a region with on-demand paging", range.lkey};
    if (record.pd != pd.number()) return Error{EPERM, "lkey {x} belongs to another protection domain", range.lkey};
    if (for_writing && (record.access & IBV_ACCESS_LOCAL_WRITE) == 0) {
      return Error{EPERM, "lkey {x} was registered without IBV_ACCESS_LOCAL_WRITE", range.lkey};
    }
    if (!covers(record, range.addr, range.length)) {
      return Error{EFAULT, "{} bytes at {x} are not within lkey {x}", range.length, range.addr, range.lkey};
    }
    if (advice == IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT) continue;  // Pages that are present are already usable.
    // Without IBV_ADVISE_MR_FLAG_FLUSH the work counts as asynchronous, and its failure is not reported.
    if (!os::fault_in(record.address_of(range.addr), range.length, for_writing) && flags != 0) {
      return Error{EFAULT, "not all of the {} bytes at {x} are mapped", range.length, range.addr};
    }
  }
  return {};
}

}  // namespace verbena::device
