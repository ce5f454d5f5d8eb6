// Short names for the messages that all parts of the agent handle.
#pragma once

#include "fabric/protocol.hpp"

namespace verbena::agent {

namespace protocol = fabric::protocol;
using shm::ManagementDatagram;

}  // namespace verbena::agent
