// The verbs that rdma-core has added since version 44, for programs that were built against it. The headers that
// Verbena is built with may or may not declare them, so they have other names here.
#include <bit>
#include <cstring>

#include "device/attributes.hpp"
#include "os/mapping.hpp"
#include "verbs/boundary.hpp"

#define VERBENA_LATER_VERB(version, type, name, parameters)     \
  asm(".symver later_" #name ", " #name "@@IBVERBS_" #version); \
  VERBENA_EXPORT type later_##name parameters
// NOLINTBEGIN(bugprone-macro-parentheses): `failure` is an expression of any type.
#define VERBENA_ABSENT_VERB(version, type, name, failure, why) \
  VERBENA_LATER_VERB(version, type, name, ()) {                \
    refuse(#name, Error{EOPNOTSUPP, why});                     \
    return failure;                                            \
  }
// NOLINTEND(bugprone-macro-parentheses)
#define VERBENA_COUNTER_VERB(name) VERBENA_ABSENT_VERB(1.18, int, name, EOPNOTSUPP, kNoCounters)

namespace verbena::verbs {
namespace {

constexpr char kNoCounters[] = "the device has no completion counters";
constexpr char kNoDmaHandles[] = "the device has no DMA handles";

// What an ibv_buf is.
struct AllocatedBuffer {
  ibv_pd* pd;
  os::Mapping pages;
};

// ibv_mr_init_attr. A caller's may end after the last field that its mask names.
struct RegionAttributes {
  enum Mask : std::uint64_t { kIova = 1, kAddress = 2, kFile = 4, kFileOffset = 8, kDmaHandle = 16, kBuffer = 32 };

  std::size_t length;
  int access;
  std::uint64_t comp_mask;
  std::uint64_t iova;
  void* addr;
  int fd;
  std::uint64_t fd_offset;
  void* dmah;
  const AllocatedBuffer* buf;
};

Status check_within_buffer(const ibv_pd* pd, const RegionAttributes& attr) {
  VERBENA_TRY(check_given(attr.buf, "buf"));
  if (attr.buf->pd != pd) return Error{EINVAL, "the buffer was allocated from another PD"};
  const std::size_t size = attr.buf->pages.size();
  const std::uint64_t offset =
      reinterpret_cast<std::uint64_t>(attr.addr) - reinterpret_cast<std::uint64_t>(attr.buf->pages.data());
  if (offset <= size && attr.length <= size - offset) return {};
  return Error{EINVAL, "{} bytes at offset {} are not within the buffer's {}", attr.length,
               static_cast<std::int64_t>(offset), size};
}

Status check_region_attributes(const ibv_pd* pd, const RegionAttributes* attr) {
  using enum RegionAttributes::Mask;
  VERBENA_TRY(check_given(attr, "mr_init_attr"));
  if ((attr->comp_mask & ~(kIova | kAddress | kBuffer)) != 0) {
    return Error{EOPNOTSUPP, "comp_mask {x} asks for more than an address, an iova and a buffer", attr->comp_mask};
  }
  if ((attr->comp_mask & kAddress) == 0) return Error{EINVAL, "comp_mask lacks IBV_REG_MR_MASK_ADDR"};
  return (attr->comp_mask & kBuffer) != 0 ? check_within_buffer(pd, *attr) : Status{};
}

ibv_mr* register_as_described(const char* call, ibv_pd* pd, const RegionAttributes* attr) {
  if (zero_or_errno(call, [&] { return check_region_attributes(pd, attr); }) != 0) return nullptr;
  const bool has_iova = (attr->comp_mask & RegionAttributes::kIova) != 0;
  return ibv_reg_mr_iova2(pd, attr->addr, attr->length,
                          has_iova ? attr->iova : reinterpret_cast<std::uint64_t>(attr->addr), attr->access);
}

// In units of 100 Mb/s. Width and speed are each a bit that names a row.
std::uint64_t speed_of(const ibv_port_attr& port) {
  constexpr std::array<std::uint64_t, 5> kLanes{1, 4, 8, 12, 2};
  constexpr std::array<std::uint64_t, 8> kLaneSpeeds{25, 50, 100, 100, 140, 250, 500, 1000};
  return kLanes.at(std::countr_zero(port.active_width)) * kLaneSpeeds.at(std::countr_zero(port.active_speed));
}

}  // namespace

VERBENA_LATER_VERB(1.15, ibv_mr*, ibv_reg_mr_ex, (ibv_pd * pd, const void* attr)) {
  return register_as_described("ibv_reg_mr_ex", pd, static_cast<const RegionAttributes*>(attr));
}

VERBENA_LATER_VERB(1.16, int, ibv_query_port_speed, (ibv_context * context, std::uint32_t port, std::uint64_t* speed)) {
  ibv_port_attr attr{};
  const auto check = [&]() -> Status {
    VERBENA_TRY(usable_context(context));
    VERBENA_TRY(check_given(speed, "port_speed"));
    return device::check_port(port);
  };
  int failure = zero_or_errno("ibv_query_port_speed", check);
  if (failure == 0) failure = ___ibv_query_port(context, port, &attr);
  if (failure == 0) *speed = speed_of(attr);
  return failure;
}

VERBENA_LATER_VERB(1.17, void*, ibv_alloc_buf, (ibv_pd * pd, std::size_t size, void** buffer)) {
  return pointer_or_null("ibv_alloc_buf", [&]() -> Result<void*> {
    VERBENA_TRY(check_given(pd, "pd"));
    VERBENA_TRY(check_given(buffer, "buf"));
    if (size == 0) return Error{EINVAL, "size is 0"};
    VERBENA_TRY_LET(pages, os::Mapping::anonymous(size));
    void* address = pages.data();
    *buffer = new AllocatedBuffer{pd, std::move(pages)};
    return address;
  });
}

VERBENA_LATER_VERB(1.17, void, ibv_free_buf, (void* buffer)) { delete static_cast<AllocatedBuffer*>(buffer); }

VERBENA_LATER_VERB(1.17, ibv_mr*, ibv_reg_buf_mr,
                   (ibv_pd * pd, const void* buffer, void* address, std::size_t length, int access)) {
  const RegionAttributes attr{.length = length,
                              .access = access,
                              .comp_mask = RegionAttributes::kAddress | RegionAttributes::kBuffer,
                              .addr = address,
                              .buf = static_cast<const AllocatedBuffer*>(buffer)};
  return register_as_described("ibv_reg_buf_mr", pd, &attr);
}

VERBENA_LATER_VERB(1.18, int, ibv_export_buf_dmabuf_fd, (void* /*buffer*/)) {
  refuse("ibv_export_buf_dmabuf_fd", Error{ENODATA, "the buffer is ordinary memory, not a DMA-buf"});
  return -1;
}

// Reports that there are no completion counters.
VERBENA_LATER_VERB(1.18, int, _ibv_query_comp_cntr_caps, (ibv_context * context, void* caps, std::size_t size)) {
  return zero_or_errno("ibv_query_comp_cntr_caps", [&]() -> Status {
    VERBENA_TRY(usable_context(context));
    VERBENA_TRY(check_given(caps, "caps"));
    std::memset(caps, 0, size);
    return {};
  });
}

VERBENA_ABSENT_VERB(1.15, void*, ibv_alloc_dmah, nullptr, kNoDmaHandles)
VERBENA_ABSENT_VERB(1.15, int, ibv_dealloc_dmah, EOPNOTSUPP, kNoDmaHandles)
VERBENA_ABSENT_VERB(1.16, int, ibv_dm_export_dmabuf_fd, -1, "the device has no memory of its own")
VERBENA_ABSENT_VERB(1.18, void*, ibv_create_comp_cntr, nullptr, kNoCounters)
VERBENA_COUNTER_VERB(ibv_destroy_comp_cntr)
VERBENA_COUNTER_VERB(ibv_inc_comp_cntr)
VERBENA_COUNTER_VERB(ibv_inc_err_comp_cntr)
VERBENA_COUNTER_VERB(ibv_qp_attach_comp_cntr)
VERBENA_COUNTER_VERB(ibv_read_comp_cntr)
VERBENA_COUNTER_VERB(ibv_read_err_comp_cntr)
VERBENA_COUNTER_VERB(ibv_set_comp_cntr)
VERBENA_COUNTER_VERB(ibv_set_err_comp_cntr)

}  // namespace verbena::verbs
