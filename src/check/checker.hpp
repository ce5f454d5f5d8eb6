// The checker behind --check, which finds the misuse of buffers and keys that an adapter hides.
#pragma once

#include "device/device.hpp"

namespace verbena::check {

// The device must not move registered pages (--map always), because the checker would take that for an unmapping.
std::unique_ptr<device::Watcher> make_checker(device::Device& device, std::uint64_t seed);

}  // namespace verbena::check
