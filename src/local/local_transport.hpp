#pragma once

#include "device/device.hpp"

// Carries messages between the processes of one fabric through memory.
namespace verbena::local {

Result<std::unique_ptr<device::Transport>> make_transport(device::Device& device);

// The first thing to do in a forked child: until then its heap may have holes.
void restore_memory_in_child();

}  // namespace verbena::local
