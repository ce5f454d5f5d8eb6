// The verbs' per-process state: the listed devices, and the one Device behind them.
#pragma once

#include "device/device.hpp"

namespace verbena::verbs {

// What ibv_get_device_list offers.
ibv_device& listed_device(std::uint32_t adapter);
Result<std::uint32_t> adapter_of(const ibv_device* listed);

// Empty until the process has joined its fabric.
shm::Outages known_outages();

// Joins the fabric on the first call, and again on the first call in a forked child.
Result<device::Device*> process_device();
// Leaves the fabric again, unless the program has opened the device too. `last` is the socket switch's context.
bool leave_fabric(device::Context& last);

}  // namespace verbena::verbs
