// `verbena fault`. Each call returns once the fabric's running processes have applied the fault.
#pragma once

#include "cli/fabrics.hpp"

namespace verbena::cli {

enum class DeviceFault : std::uint8_t { port_down, port_up, removal };
enum class QpFault : std::uint8_t { error, path_cut };

Status inflict(const Selection& selection, DeviceFault fault, const std::string& device);
Status inflict(const Selection& selection, QpFault fault, const std::string& qp_number);

}  // namespace verbena::cli
