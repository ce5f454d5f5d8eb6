// The attributes that the device reports for itself, its port and its GIDs.
#pragma once

#include <infiniband/verbs.h>

#include "fabric/session.hpp"

namespace verbena::device {

// What --like and --limits ask for, as far as the device can give it.
config::Limits limits_in_force(config::Limits limits);

// `adapter` is the device's index in ibv_get_device_list.
ibv_device_attr_ex device_attributes(const config::Settings& settings, std::uint32_t adapter);
Result<ibv_port_attr> port_attributes(const fabric::Session& session, bool is_down, std::uint32_t port);
// ENODATA for an unused entry.
Result<ibv_gid_entry> gid_entry(const fabric::Session& session, std::uint32_t port, std::uint32_t index);
Status check_port(std::uint32_t port);

}  // namespace verbena::device
