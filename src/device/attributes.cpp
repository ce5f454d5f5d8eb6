#include "device/attributes.hpp"

#include <bit>

#include "base/byte_order.hpp"
#include "config/identity.hpp"
#include "device/connection_rules.hpp"
#include "device/limits.hpp"
#include "os/mapping.hpp"

namespace verbena::device {
namespace {

constexpr std::uint32_t kCapabilities = IBV_DEVICE_AUTO_PATH_MIG | IBV_DEVICE_CURR_QP_STATE_MOD |
                                        IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_SRQ_RESIZE |
                                        IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B | IBV_DEVICE_XRC |
                                        IBV_DEVICE_MEM_MGT_EXTENSIONS;

constexpr std::uint32_t kOdpMessages = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV;
constexpr std::uint32_t kOdpAll = kOdpMessages | IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC;

constexpr std::uint8_t kWidth4x = 2, kSpeedEdr = 32, kLinkPolling = 2, kLinkUp = 5;
constexpr std::uint64_t kClockInKilohertz = 1'000'000;  // It counts nanoseconds.

constexpr config::Limits kOwnLimits{.max_qp = shm::kMaxQp,
                                    .max_qp_wr = kMaxQpWr,
                                    .max_sge = kMaxSge,
                                    .max_sge_rd = kMaxSge,
                                    .max_cq = shm::kMaxCq,
                                    .max_cqe = kMaxCqe,
                                    .max_mr = kMaxMr,
                                    .max_pd = kMaxPd,
                                    .max_qp_rd_atom = shm::kMaxRdAtomic,
                                    .max_qp_init_rd_atom = shm::kMaxRdAtomic,
                                    .max_mw = kMaxMw,
                                    .max_mcast_grp = kMaxMulticastGroups,
                                    .max_mcast_qp_attach = kMaxQpsInGroup,
                                    .max_total_mcast_qp_attach = std::uint64_t{kMaxMulticastGroups} * kMaxQpsInGroup,
                                    .max_ah = kMaxAh,
                                    .max_srq = shm::kMaxSrq,
                                    .max_srq_wr = shm::kMaxSrqWr,
                                    .max_srq_sge = kMaxSge,
                                    .max_msg_sz = kMaxMessageSize,
                                    .num_comp_vectors = kMaxCompletionVectors};

}  // namespace

config::Limits limits_in_force(config::Limits limits) {
  for (const config::NumericLimit& limit : config::kNumericLimits)
    limits.*limit.value = std::min(limits.*limit.value, kOwnLimits.*limit.value);
  limits.max_inline_data = std::min<std::uint64_t>(limits.max_inline_data, kMaxInlineData);
  limits.max_sge_rd = std::min(limits.max_sge_rd, limits.max_sge);
  limits.max_total_mcast_qp_attach =
      std::min(limits.max_total_mcast_qp_attach, limits.max_mcast_grp * limits.max_mcast_qp_attach);
  if (limits.has(IBV_DEVICE_MEM_WINDOW_TYPE_2A)) limits.device_cap_flags |= IBV_DEVICE_MEM_WINDOW_TYPE_2B;
  limits.device_cap_flags &= kCapabilities;

  const std::uint32_t all = kOdpAll & ~(limits.has_atomics() ? 0U : std::uint32_t{IBV_ODP_SUPPORT_ATOMIC});
  limits.odp.general &= IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT;
  limits.odp.rc &= all;
  limits.odp.uc &= kOdpMessages | IBV_ODP_SUPPORT_WRITE;
  limits.odp.ud &= kOdpMessages;
  limits.odp.xrc &= all & ~std::uint32_t{IBV_ODP_SUPPORT_RECV};
  return limits;
}

ibv_device_attr_ex device_attributes(const config::Settings& settings, std::uint32_t adapter) {
  const std::uint64_t guid = big_endian64(config::node_guid(settings, adapter));
  const config::Limits limits = limits_in_force(settings.limits);
  const auto as_int = [](std::uint64_t limit) { return static_cast<int>(limit); };
  ibv_device_attr_ex attr{.orig_attr = {.node_guid = guid,
                                        .sys_image_guid = guid,
                                        .max_mr_size = limits.max_mr_size,
                                        .page_size_cap = ~std::uint64_t{os::page_size() - 1},
                                        .vendor_id = config::kVendorId,
                                        .vendor_part_id = config::kVendorPartId,
                                        .max_qp = as_int(limits.max_qp),
                                        .max_qp_wr = as_int(limits.max_qp_wr),
                                        .device_cap_flags = static_cast<std::uint32_t>(limits.device_cap_flags),
                                        .max_sge = as_int(limits.max_sge),
                                        .max_sge_rd = as_int(limits.max_sge_rd),
                                        .max_cq = as_int(limits.max_cq),
                                        .max_cqe = as_int(limits.max_cqe),
                                        .max_mr = as_int(limits.max_mr),
                                        .max_pd = as_int(limits.max_pd),
                                        .max_qp_rd_atom = as_int(limits.max_qp_rd_atom),
                                        .max_res_rd_atom = as_int(limits.max_qp * limits.max_qp_rd_atom),
                                        .max_qp_init_rd_atom = as_int(limits.max_qp_init_rd_atom),
                                        .atomic_cap = static_cast<ibv_atomic_cap>(limits.atomic_cap),
                                        .max_mw = as_int(limits.max_mw),
                                        .max_mcast_grp = as_int(limits.max_mcast_grp),
                                        .max_mcast_qp_attach = as_int(limits.max_mcast_qp_attach),
                                        .max_total_mcast_qp_attach = as_int(limits.max_total_mcast_qp_attach),
                                        .max_ah = as_int(limits.max_ah),
                                        .max_srq = as_int(limits.max_srq),
                                        .max_srq_wr = as_int(limits.max_srq_wr),
                                        .max_srq_sge = as_int(limits.max_srq_sge),
                                        .max_pkeys = 1,
                                        .local_ca_ack_delay = 15,
                                        .phys_port_cnt = 1},
                          .odp_caps = {limits.odp.general, {limits.odp.rc, limits.odp.uc, limits.odp.ud}},
                          .completion_timestamp_mask = limits.has_timestamps ? ~std::uint64_t{0} : 0,
                          .hca_core_clock = limits.has_timestamps ? kClockInKilohertz : 0,
                          .device_cap_flags_ex = limits.device_cap_flags,
                          .xrc_odp_caps = limits.odp.xrc,
                          .phys_port_cnt_ex = 1};
  std::string_view{config::kFirmwareVersion}.copy(attr.orig_attr.fw_ver, sizeof attr.orig_attr.fw_ver - 1);
  return attr;
}

Status check_port(std::uint32_t port) {
  if (port != config::kPortNumber) return Error{EINVAL, "the device has no port {}, only port 1", port};
  return {};
}

Result<ibv_port_attr> port_attributes(const fabric::Session& session, bool is_down, std::uint32_t port) {
  VERBENA_TRY(check_port(port));
  const bool is_roce = session.settings().link_layer == config::LinkLayer::ethernet;
  const config::Limits limits = limits_in_force(session.settings().limits);
  const std::uint16_t lid = is_roce ? 0 : config::kPortLid;
  return ibv_port_attr{
      .state = is_down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE,
      .max_mtu = mtu_code(limits.max_mtu),
      .active_mtu = mtu_code(session.addresses().port_mtu()),
      .gid_tbl_len = config::kGidTableLength,
      .port_cap_flags = config::port_capabilities(session.settings()),
      .max_msg_sz = static_cast<std::uint32_t>(limits.max_msg_sz),
      .pkey_tbl_len = 1,
      .lid = lid,
      .sm_lid = lid,
      .max_vl_num = 1,
      .active_width = kWidth4x,
      .active_speed = kSpeedEdr,
      .phys_state = is_down ? kLinkPolling : kLinkUp,
      .link_layer = static_cast<std::uint8_t>(is_roce ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND),
      .flags = static_cast<std::uint8_t>(is_roce ? IBV_QPF_GRH_REQUIRED : 0)};
}

Result<ibv_gid_entry> gid_entry(const fabric::Session& session, std::uint32_t port, std::uint32_t index) {
  VERBENA_TRY(check_port(port));
  if (index >= config::kGidTableLength) {
    return Error{EINVAL, "GID index {} is not below gid_tbl_len, {}", static_cast<int>(index), config::kGidTableLength}
        .as_answer();
  }
  const auto entry = session.addresses().entry(index);
  if (!entry) return Error{ENODATA, "GID index {} is free", index};
  const bool is_roce = session.settings().link_layer == config::LinkLayer::ethernet;
  return ibv_gid_entry{std::bit_cast<ibv_gid>(entry->address), index, port,
                       is_roce ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_IB, is_roce ? entry->interface_index : 0};
}

}  // namespace verbena::device
