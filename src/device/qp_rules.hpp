// The rules of ibv_create_qp and ibv_modify_qp.
#pragma once

#include <infiniband/verbs.h>

#include "base/result.hpp"
#include "config/limits.hpp"

namespace verbena::device {

std::uint32_t create_flags_of(const ibv_qp_init_attr_ex& attr);
Status check_supported(const ibv_qp_init_attr_ex& attr, const config::Limits& limits);
Status check_capacities(const ibv_qp_cap& cap, const config::Limits& limits);

// Checks that the state transition exists, and that `mask` has its required attributes, no others but its optional
// ones, and values within the device's limits. Returns the attributes that apply.
Result<std::uint32_t> check_transition(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to, const ibv_qp_attr& attr,
                                       std::uint32_t mask, const config::Limits& limits);

// Copies the attributes in `mask` other than the state and the paths.
void copy_attributes(const ibv_qp_attr& from, std::uint32_t mask, ibv_qp_attr& to);

}  // namespace verbena::device
