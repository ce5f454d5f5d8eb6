// The local transport, which carries messages between the processes of one fabric through memory.
#pragma once

#include "device/address_space.hpp"
#include "device/own_process.hpp"
#include "device/port.hpp"
#include "device/transport.hpp"

namespace verbena::local {

Result<std::unique_ptr<device::LocalTransport>> make_transport(const device::OwnProcess& process,
                                                               const device::Port& port, device::AddressSpace& memory);

}  // namespace verbena::local
