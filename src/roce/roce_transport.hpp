#pragma once

#include "device/device.hpp"

namespace verbena::roce {

// The transport of a networked fabric: RoCEv2 to other hosts, and `in_memory` for all else.
Result<std::unique_ptr<device::Transport>> make_transport(device::Device& device,
                                                          std::unique_ptr<device::Transport> in_memory);

}  // namespace verbena::roce
