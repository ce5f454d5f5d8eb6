#pragma once

#include "device/device.hpp"

// VERBENA_CHECK: finds the misuse of buffers and keys that an adapter hides.
namespace verbena::check {

// The device must leave registered pages where they are, or they would seem to have been unmapped.
std::unique_ptr<device::Watcher> make_checker(device::Device& device, std::uint64_t seed);

}  // namespace verbena::check
