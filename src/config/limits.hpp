// The limits that --like and --limits ask of the device, under the names that ibv_devinfo prints. Where the device
// cannot give that much, its own limit holds.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <string_view>

#include "config/option_text.hpp"

namespace verbena::config {

struct Limits {
  static constexpr std::uint64_t kNone = std::numeric_limits<std::uint64_t>::max();

  // The bits of ibv_odp_caps.
  struct OnDemandPaging {
    std::uint32_t general = ~0U, rc = ~0U, uc = ~0U, ud = ~0U, xrc = ~0U;
  };

  std::uint64_t max_mr_size = kNone;
  std::uint64_t max_qp = kNone;
  std::uint64_t max_qp_wr = kNone;
  std::uint64_t max_sge = kNone;
  std::uint64_t max_sge_rd = kNone;
  std::uint64_t max_cq = kNone;
  std::uint64_t max_cqe = kNone;
  std::uint64_t max_mr = kNone;
  std::uint64_t max_pd = kNone;
  std::uint64_t max_qp_rd_atom = kNone;
  std::uint64_t max_qp_init_rd_atom = kNone;
  std::uint64_t max_mw = kNone;
  std::uint64_t max_mcast_grp = kNone;
  std::uint64_t max_mcast_qp_attach = kNone;
  std::uint64_t max_total_mcast_qp_attach = kNone;
  std::uint64_t max_ah = kNone;
  std::uint64_t max_srq = kNone;
  std::uint64_t max_srq_wr = kNone;
  std::uint64_t max_srq_sge = kNone;
  std::uint64_t max_msg_sz = kNone;
  std::uint64_t num_comp_vectors = 8;
  std::uint64_t device_cap_flags = kNone;
  std::uint32_t atomic_cap = 1;  // IBV_ATOMIC_HCA.
  std::uint32_t max_mtu = 4096;
  std::uint32_t active_mtu = 4096;
  OnDemandPaging odp;
  bool has_timestamps = true;

  // ibv_devinfo does not print these two.
  std::uint64_t max_inline_data = kNone;
  std::uint64_t locked_memory = kNone;  // Bytes that a process may register.

  bool has(std::uint64_t capability) const { return (device_cap_flags & capability) != 0; }
  bool has_atomics() const { return atomic_cap != 0; }
};

// A limit that is one number in a listing.
struct NumericLimit {
  const char* name;
  std::uint64_t Limits::*value;
  bool may_be_zero;  // Zero then means that the device lacks the feature.
};

#define VERBENA_LIMIT(name, may_be_zero) \
  NumericLimit { #name, &Limits::name, may_be_zero }
inline constexpr std::array kNumericLimits{VERBENA_LIMIT(max_mr_size, false),
                                           VERBENA_LIMIT(max_qp, false),
                                           VERBENA_LIMIT(max_qp_wr, false),
                                           VERBENA_LIMIT(max_sge, false),
                                           VERBENA_LIMIT(max_sge_rd, false),
                                           VERBENA_LIMIT(max_cq, false),
                                           VERBENA_LIMIT(max_cqe, false),
                                           VERBENA_LIMIT(max_mr, false),
                                           VERBENA_LIMIT(max_pd, false),
                                           VERBENA_LIMIT(max_qp_rd_atom, true),
                                           VERBENA_LIMIT(max_qp_init_rd_atom, true),
                                           VERBENA_LIMIT(max_mw, true),
                                           VERBENA_LIMIT(max_mcast_grp, true),
                                           VERBENA_LIMIT(max_mcast_qp_attach, true),
                                           VERBENA_LIMIT(max_total_mcast_qp_attach, true),
                                           VERBENA_LIMIT(max_ah, false),
                                           VERBENA_LIMIT(max_srq, true),
                                           VERBENA_LIMIT(max_srq_wr, true),
                                           VERBENA_LIMIT(max_srq_sge, true),
                                           VERBENA_LIMIT(max_msg_sz, false),
                                           VERBENA_LIMIT(num_comp_vectors, false)};
#undef VERBENA_LIMIT

// Decimal, or hexadecimal after 0x.
bool parse_limit(std::string_view text, std::uint64_t& number);
bool parse_mtu(std::string_view text, std::uint32_t& bytes);

// Sets the values that --limits names, and leaves the rest.
Status override_limits(OptionValue value, Limits& limits);

}  // namespace verbena::config
