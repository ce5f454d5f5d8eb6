// What is done to the program's registered memory, as far as the system allows: watching it for unmappings, and
// letting peers map it. The device works without either.
#pragma once

#include "device/address_space.hpp"
#include "device/own_process.hpp"
#include "device/transport.hpp"

namespace verbena::memory {

// Gives `memory` its page watch. The result is null on a system where peers cannot map a program's pages.
Result<std::unique_ptr<device::MemorySharing>> set_up(const device::OwnProcess& process, device::AddressSpace& memory);

// The first thing to do in a forked child: until then its heap may have holes.
void restore_in_child();

}  // namespace verbena::memory
