#pragma once

#include <infiniband/verbs.h>

#include "fabric/session.hpp"

// What the device says of itself.
namespace verbena::device {

ibv_device_attr_ex device_attributes(const fabric::Settings& settings);
Result<ibv_port_attr> port_attributes(const fabric::Session& session, std::uint32_t port);
// ENODATA for a free slot.
Result<ibv_gid_entry> gid_entry(const fabric::Session& session, std::uint32_t port, std::uint32_t index);
Status check_port(std::uint32_t port);

}  // namespace verbena::device
