// Makes a fabric's GID table and port MTU from the host's network interfaces. None of this opens an IP socket.
#pragma once

#include "config/settings.hpp"
#include "fabric/gid_table.hpp"

namespace verbena::fabric {

// The table of a fabric that starts now. An error if the settings name what the host does not have.
Result<GidTable> initial_gid_table(const config::Settings& settings);

// Brings a table up to date. A host-only fabric follows the host's addresses. A networked one has bound its sockets,
// so it keeps its addresses and follows only the MTU.
void follow_host(const config::Settings& settings, GidTable& table);

}  // namespace verbena::fabric
