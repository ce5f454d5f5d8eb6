#pragma once

#include "device/device.hpp"

// The state of which a process has one.
namespace verbena::verbs {

// What ibv_get_device_list offers.
ibv_device& listed_device();

// Joins the fabric on the first call, and again on the first call in a forked child.
Result<device::Device*> process_device();

}  // namespace verbena::verbs
