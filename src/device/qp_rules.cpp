#include "device/qp_rules.hpp"

#include <array>
#include <optional>

#include "base/enum_value.hpp"
#include "config/identity.hpp"
#include "device/connection_rules.hpp"
#include "report/names.hpp"

namespace verbena::device {
namespace {

struct Attributes {
  std::uint32_t required = 0;
  std::uint32_t optional = 0;
};

// The attributes of one state transition. RC takes those of UC, and `rc_extra`.
struct Transition {
  ibv_qp_state from, to;
  Attributes ud, uc, rc_extra;
};

constexpr std::uint32_t kPlace = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
constexpr std::uint32_t kPeer = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
constexpr std::uint32_t kResponder = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
constexpr std::uint32_t kRequester = IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
constexpr std::uint32_t kPaths = IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE;
constexpr Attributes kUdRunning{0, IBV_QP_CUR_STATE | IBV_QP_QKEY};
constexpr Attributes kUcRunning{0, IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | kPaths};
constexpr Attributes kDrain{0, IBV_QP_EN_SQD_ASYNC_NOTIFY};

// clang-format off
constexpr std::array<Transition, 9> kTransitions{{
    {IBV_QPS_RESET, IBV_QPS_INIT, {kPlace | IBV_QP_QKEY}, {kPlace | IBV_QP_ACCESS_FLAGS}},
    {IBV_QPS_INIT, IBV_QPS_INIT, {0, kPlace | IBV_QP_QKEY}, {0, kPlace | IBV_QP_ACCESS_FLAGS}},
    {IBV_QPS_INIT, IBV_QPS_RTR, {0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY},
     {kPeer, IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX}, {kResponder}},
    {IBV_QPS_RTR, IBV_QPS_RTS, {IBV_QP_SQ_PSN, kUdRunning.optional}, {IBV_QP_SQ_PSN, kUcRunning.optional},
     {IBV_QP_TIMEOUT | kRequester, IBV_QP_MIN_RNR_TIMER}},
    {IBV_QPS_RTS, IBV_QPS_RTS, kUdRunning, kUcRunning, {0, IBV_QP_MIN_RNR_TIMER}},
    {IBV_QPS_SQD, IBV_QPS_RTS, kUdRunning, kUcRunning, {0, IBV_QP_MIN_RNR_TIMER}},
    {IBV_QPS_RTS, IBV_QPS_SQD, kDrain, kDrain},
    {IBV_QPS_SQD, IBV_QPS_SQD, {0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY},
     {0, IBV_QP_AV | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | kPaths},
     {0, IBV_QP_PORT | IBV_QP_TIMEOUT | kRequester | kResponder}},
    {IBV_QPS_SQE, IBV_QPS_RTS, kUdRunning, {0, IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS}},
}};
// clang-format on

// The attributes of the side that an XRC QP lacks. Programs pass RC's masks, and Linux drops these from them.
constexpr std::uint32_t ignored_by(ibv_qp_type type) {
  return type == IBV_QPT_XRC_SEND ? kResponder : type == IBV_QPT_XRC_RECV ? kRequester : 0;
}

std::optional<Attributes> attributes_of(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to) {
  if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET)) return Attributes{};
  for (const Transition& row : kTransitions) {
    if (row.from != from || row.to != to) continue;
    if (type == IBV_QPT_UD) return row.ud;
    if (type == IBV_QPT_UC) return row.uc;
    return Attributes{(row.uc.required | row.rc_extra.required) & ~ignored_by(type),
                      row.uc.optional | row.rc_extra.optional};
  }
  return std::nullopt;
}

Status check_values(const ibv_qp_attr& attr, std::uint32_t mask, const config::Limits& limits) {
  struct Range {
    std::uint32_t attribute;
    const char* field;
    std::uint64_t value, least, most;
  };
  const Range ranges[] = {
      {IBV_QP_PKEY_INDEX, "pkey_index", attr.pkey_index, 0, 0},
      {IBV_QP_PORT, "port_num", attr.port_num, config::kPortNumber, config::kPortNumber},
      {IBV_QP_PATH_MTU, "path_mtu", number_in(attr.path_mtu), IBV_MTU_256, IBV_MTU_4096},
      {IBV_QP_DEST_QPN, "dest_qp_num", attr.dest_qp_num, 0, kMask24},
      {IBV_QP_TIMEOUT, "timeout", attr.timeout, 0, 31},
      {IBV_QP_RETRY_CNT, "retry_cnt", attr.retry_cnt, 0, 7},
      {IBV_QP_RNR_RETRY, "rnr_retry", attr.rnr_retry, 0, 7},
      {IBV_QP_MIN_RNR_TIMER, "min_rnr_timer", attr.min_rnr_timer, 0, 31},
      {IBV_QP_MAX_QP_RD_ATOMIC, "max_rd_atomic", attr.max_rd_atomic, 0, limits.max_qp_init_rd_atom},
      {IBV_QP_MAX_DEST_RD_ATOMIC, "max_dest_rd_atomic", attr.max_dest_rd_atomic, 0, limits.max_qp_rd_atom},
      {IBV_QP_PATH_MIG_STATE, "path_mig_state", number_in(attr.path_mig_state), IBV_MIG_MIGRATED, IBV_MIG_ARMED},
      {IBV_QP_ALT_PATH, "alt_pkey_index", attr.alt_pkey_index, 0, 0},
      {IBV_QP_ALT_PATH, "alt_port_num", attr.alt_port_num, config::kPortNumber, config::kPortNumber},
      {IBV_QP_ALT_PATH, "alt_timeout", attr.alt_timeout, 0, 31},
  };
  for (const Range& range : ranges) {
    if ((mask & range.attribute) != 0 && (range.value < range.least || range.value > range.most)) {
      return Error{EINVAL, "{} is {}, but must be from {} to {}", range.field, range.value, range.least, range.most};
    }
  }
  if ((mask & IBV_QP_PATH_MTU) != 0 && mtu_bytes(attr.path_mtu) > limits.active_mtu)
    return Error{EINVAL, "path_mtu is {} bytes, but the port's MTU is {}", mtu_bytes(attr.path_mtu), limits.active_mtu};
  if ((mask & IBV_QP_ALT_PATH) != 0 && !limits.has(IBV_DEVICE_AUTO_PATH_MIG))
    return Error{EINVAL, "the device's device_cap_flags lack IBV_DEVICE_AUTO_PATH_MIG, so it takes no alternate path"};
  return {};
}

constexpr std::uint32_t kKnownFields =
    IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD | IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;

Status check_create_flags(ibv_qp_type type, std::uint32_t flags) {
  constexpr std::uint32_t kOfOtherDevices = IBV_QP_CREATE_SOURCE_QPN | IBV_QP_CREATE_PCI_WRITE_END_PADDING;
  const std::uint32_t lacking = flags & ~(type == IBV_QPT_UD ? std::uint32_t{IBV_QP_CREATE_BLOCK_SELF_MCAST_LB} : 0);
  if (lacking == 0) return {};
  const bool is_valid = type == IBV_QPT_UD && (lacking & ~kOfOtherDevices) == 0;
  return Error{is_valid ? EOPNOTSUPP : EINVAL, "a QP of type {} does not take create_flags {x}", name_of(type), lacking}
      .as_answer();
}

}  // namespace

std::uint32_t create_flags_of(const ibv_qp_init_attr_ex& attr) {
  return (attr.comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS) != 0 ? attr.create_flags : 0;
}

Status check_supported(const ibv_qp_init_attr_ex& attr, const config::Limits& limits) {
  const auto type = number_in(attr.qp_type);
  if (type != IBV_QPT_RC && type != IBV_QPT_UC && type != IBV_QPT_UD && type != IBV_QPT_XRC_SEND &&
      type != IBV_QPT_XRC_RECV) {
    const bool exists = type == IBV_QPT_RAW_PACKET || type == IBV_QPT_DRIVER;
    return Error{exists ? EOPNOTSUPP : EINVAL, "the device has no QPs of type {}, only RC, UC, UD and XRC", type};
  }
  if ((attr.comp_mask & ~kKnownFields) != 0) {
    return Error{EOPNOTSUPP, "comp_mask {x} asks for segmentation offload, RSS or something unknown", attr.comp_mask};
  }
  if (type == IBV_QPT_XRC_SEND && !limits.has(IBV_DEVICE_XRC))
    return Error{EOPNOTSUPP, "the device's device_cap_flags show no XRC"};
  return check_create_flags(attr.qp_type, create_flags_of(attr));
}

Status check_capacities(const ibv_qp_cap& cap, const config::Limits& limits) {
  const std::array<std::tuple<const char*, std::uint32_t, std::uint64_t>, 5> asked{{
      {"max_send_wr", cap.max_send_wr, limits.max_qp_wr},
      {"max_recv_wr", cap.max_recv_wr, limits.max_qp_wr},
      {"max_send_sge", cap.max_send_sge, limits.max_sge},
      {"max_recv_sge", cap.max_recv_sge, limits.max_sge},
      {"max_inline_data", cap.max_inline_data, limits.max_inline_data},
  }};
  for (const auto& [field, value, limit] : asked) {
    if (value > limit) {
      // Verbs have no way to ask for the inline limit, so libraries search for it.
      return Error{EINVAL, "{} {} exceeds the device's limit of {}; ask for less", field, value, limit}.as_answer();
    }
  }
  return {};
}

Result<std::uint32_t> check_transition(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to, const ibv_qp_attr& attr,
                                       std::uint32_t mask, const config::Limits& limits) {
  if ((mask & IBV_QP_RATE_LIMIT) != 0) return Error{EOPNOTSUPP, "the device cannot limit rates"};
  if (mask >= IBV_QP_DEST_QPN << 1) return Error{EOPNOTSUPP, "attr_mask {x} has unknown bits", mask};
  mask &= ~ignored_by(type);
  const auto rule = attributes_of(type, from, to);
  if (!rule) return Error{EINVAL, "a QP cannot go from {} to {}", name_of(from), name_of(to)};
  if (const std::uint32_t missing = rule->required & ~mask) {
    return Error{EINVAL,        "a QP of type {} needs {} to go from {} to {}; add it to attr_mask",
                 name_of(type), name_of_qp_attribute(missing),
                 name_of(from), name_of(to)};
  }
  if (const std::uint32_t extra = mask & ~(rule->required | rule->optional | IBV_QP_STATE)) {
    return Error{
        EINVAL,        "a QP of type {} does not take {} when it goes from {} to {}; leave it out of attr_mask",
        name_of(type), name_of_qp_attribute(extra),
        name_of(from), name_of(to)};
  }
  if ((mask & IBV_QP_CUR_STATE) != 0 && attr.cur_qp_state != from) {
    return Error{EINVAL, "cur_qp_state is {}, but the QP is in {}", name_of(attr.cur_qp_state), name_of(from)};
  }
  VERBENA_TRY(check_values(attr, mask, limits));
  return mask;
}

void copy_attributes(const ibv_qp_attr& from, std::uint32_t mask, ibv_qp_attr& to) {
  const auto copy = [&](std::uint32_t attribute, auto field) {
    if ((mask & attribute) != 0) to.*field = from.*field;
  };
  copy(IBV_QP_EN_SQD_ASYNC_NOTIFY, &ibv_qp_attr::en_sqd_async_notify);
  copy(IBV_QP_ACCESS_FLAGS, &ibv_qp_attr::qp_access_flags);
  copy(IBV_QP_PKEY_INDEX, &ibv_qp_attr::pkey_index);
  copy(IBV_QP_PORT, &ibv_qp_attr::port_num);
  copy(IBV_QP_QKEY, &ibv_qp_attr::qkey);
  copy(IBV_QP_PATH_MTU, &ibv_qp_attr::path_mtu);
  copy(IBV_QP_RETRY_CNT, &ibv_qp_attr::retry_cnt);
  copy(IBV_QP_RNR_RETRY, &ibv_qp_attr::rnr_retry);
  copy(IBV_QP_MAX_QP_RD_ATOMIC, &ibv_qp_attr::max_rd_atomic);
  copy(IBV_QP_MIN_RNR_TIMER, &ibv_qp_attr::min_rnr_timer);
  copy(IBV_QP_MAX_DEST_RD_ATOMIC, &ibv_qp_attr::max_dest_rd_atomic);
  copy(IBV_QP_DEST_QPN, &ibv_qp_attr::dest_qp_num);
}

}  // namespace verbena::device
