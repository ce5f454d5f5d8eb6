// The names under which the host's routes were known before os/host_network.hpp.
#pragma once

#include "os/host_network.hpp"

namespace verbena::fabric {

using os::hop_limit_on, os::hop_limit_within_host, os::HostRoute, os::route_to;

}  // namespace verbena::fabric
