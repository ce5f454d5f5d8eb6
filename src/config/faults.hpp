#pragma once

#include <optional>

#include "config/instruments.hpp"
#include "wire/cm_messages.hpp"

namespace verbena::config {

// The send request that fails, counted from 1 in each process.
struct FailedRequest {
  std::uint64_t number = 0;
  std::uint32_t status = 0;  // An ibv_wc_status.
};

// What --fault asks for.
struct Faults {
  Impairments packets;
  std::optional<FailedRequest> request;
  std::optional<wire::CmAttribute> lost_message;  // The first of this kind that each process sends.
};

Result<Faults> parse_faults(const char* source, std::string_view text);

}  // namespace verbena::config
