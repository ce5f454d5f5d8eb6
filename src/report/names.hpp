// The names of the verbs' constants as programs spell them, for explanations.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

namespace verbena {

const char* name_of(ibv_qp_state state);
const char* name_of(ibv_qp_type type);
const char* name_of(ibv_wc_status status);
const char* short_name_of(ibv_wc_status status);  // Without "IBV_WC_".
const char* name_of_right(std::uint32_t right);
const char* name_of_qp_attribute(std::uint32_t mask);  // Of its lowest bit.

}  // namespace verbena
