#pragma once

#include "device/device.hpp"

// The state of which a process has one.
namespace verbena::verbs {

// What ibv_get_device_list offers.
ibv_device& listed_device(std::uint32_t adapter);
Result<std::uint32_t> adapter_of(const ibv_device* listed);

// None until the process has joined its fabric.
shm::Outages known_outages();

// Joins the fabric on the first call, and again on the first call in a forked child.
Result<device::Device*> process_device();
// Undoes that, unless the program has opened the device too. The context is the socket switch's.
bool leave_fabric(device::Context& last);

}  // namespace verbena::verbs
