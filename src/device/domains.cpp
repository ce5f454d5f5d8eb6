#include "device/domains.hpp"

#include <bit>
#include <cstdlib>

#include "device/context.hpp"
#include "os/random.hpp"

namespace verbena::device {

ThreadDomain::ThreadDomain(Context& owner) : ibv_td{owner.handle()}, Object(owner, ObjectKind::thread_domain) {}

Status ThreadDomain::open(const ibv_td_init_attr& attr) {
  if (attr.comp_mask != 0) return Error{EINVAL, "comp_mask is {x}, but must be 0", attr.comp_mask};
  return {};
}

ProtectionDomain::ProtectionDomain(Context& owner, ObjectKind kind) : ibv_pd{owner.handle()}, Object(owner, kind) {
  handle = serial();
}

Result<ProtectionDomain::QueueMemory> ProtectionDomain::allocate_by_default(std::size_t size, ObjectKind user) {
  constexpr std::align_val_t kAlignment{kCacheLine};
  auto* memory = static_cast<std::byte*>(operator new(size, kAlignment, std::nothrow));
  if (memory == nullptr) return Error{ENOMEM, "there is no memory for the {} bytes of the {}", size, name_of(user)};
  return QueueMemory{memory, [](std::byte* block) { operator delete(block, kAlignment); }};
}

Status ParentDomain::open(const ibv_parent_domain_init_attr& attr) {
  constexpr std::uint32_t kAllowsUnprotected = 1U << 2;  // Since rdma-core 64. It matters only in a confidential guest.
  constexpr std::uint32_t kKnown =
      IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT | kAllowsUnprotected;
  if ((attr.comp_mask & ~kKnown) != 0) return Error{EINVAL, "comp_mask {x} has unknown bits", attr.comp_mask};
  VERBENA_TRY(take(protection_, owner(), static_cast<ProtectionDomain*>(attr.pd), "pd"));
  if (protection_->kind() == ObjectKind::parent_domain)
    protection_.reset(static_cast<ParentDomain&>(*protection_).protection_.get());
  if (attr.td != nullptr) VERBENA_TRY(take(thread_, owner(), static_cast<ThreadDomain*>(attr.td), "td"));
  if ((attr.comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS) != 0 && attr.alloc != nullptr && attr.free != nullptr) {
    allocator_.alloc = attr.alloc;
    allocator_.free = attr.free;
  }
  if ((attr.comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT) != 0) allocator_.pd_context = attr.pd_context;
  return {};
}

Result<ProtectionDomain::QueueMemory> ParentDomain::allocate(std::size_t size, ObjectKind user) {
  if (allocator_.alloc == nullptr) return allocate_by_default(size, user);
  const auto resource_type = static_cast<std::uint64_t>(user);  // The upper half is the driver's id: "unknown".
  void* memory = allocator_.alloc(this, allocator_.pd_context, size, kCacheLine, resource_type);
  if (memory == IBV_ALLOCATOR_USE_DEFAULT) return allocate_by_default(size, user);
  if (memory == nullptr) return Error{ENOMEM, "the parent domain's allocator refused {} bytes", size};
  return QueueMemory{static_cast<std::byte*>(memory), [this, resource_type](std::byte* block) {
                       allocator_.free(this, allocator_.pd_context, block, resource_type);
                     }};
}

XrcDomain::XrcDomain(Context& owner) : ibv_xrcd{owner.handle()}, Object(owner, ObjectKind::xrc_domain) {}

Status XrcDomain::open(const ibv_xrcd_init_attr& attr) {
  if (attr.comp_mask != (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS)) {
    return Error{EINVAL, "comp_mask is {x}, but must name exactly fd and oflags", attr.comp_mask};
  }
  if (!device().limits().has(IBV_DEVICE_XRC)) return Error{EOPNOTSUPP, "the device's device_cap_flags show no XRC"};
  if (attr.fd == -1) {
    id_ = os::random_bits() | 1;
    return {};
  }
  const auto file = os::FileId::of(attr.fd);
  if (!file) return Error{EBADF, "fd {} is not open", attr.fd};
  const std::array<std::uint64_t, 2> key{file->device, file->inode};
  const fabric::GroupName group{fabric::GroupName::Kind::xrc_domain, std::bit_cast<std::array<std::uint8_t, 16>>(key)};
  const os::OpenFlags flags{attr.oflags};
  const auto must = !flags.creates       ? fabric::GroupMust::exist
                    : flags.is_exclusive ? fabric::GroupMust::not_exist
                                         : fabric::GroupMust::nothing;
  if (const Status entered = device().process().session().enter_group(group, serial(), must); !entered) {
    // The errno values are those that Linux gives.
    if (entered.error().code() == ENOENT) return Error{EAGAIN, "the file has no XRC domain, and O_CREAT is not set"};
    if (entered.error().code() == EEXIST) return Error{EINVAL, "the file has an XRC domain, and O_EXCL is set"};
    return entered;
  }
  group_ = group;
  id_ = (key[0] * 0x9e37'79b9'7f4a'7c15 ^ key[1]) << 1 | 1;
  file_ = os::hold_file(attr.fd);
  return {};
}

void XrcDomain::shut_down() {
  if (group_) device().process().session().leave_group(*group_, serial());
}

}  // namespace verbena::device
