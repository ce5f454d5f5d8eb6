// The wire transport of a networked fabric: RoCEv2 over UDP sockets.
#pragma once

#include "device/address_space.hpp"
#include "device/progress_engine.hpp"
#include "device/watcher.hpp"

namespace verbena::roce {

// What the transport needs of the device.
struct DeviceParts {
  const device::OwnProcess& process;
  device::AddressSpace& memory;
  const device::Registry<device::CompletionQueue>& cqs;
  device::ProgressEngine& progress;
  device::ProcessFinder& neighbours;  // The processes of an XRC domain serve each other's QPs.
  device::Watcher* watcher;
};

Result<std::unique_ptr<device::WireTransport>> make_transport(const DeviceParts& device);

}  // namespace verbena::roce
